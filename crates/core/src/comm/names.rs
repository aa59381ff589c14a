//! Groups as other processes understand them. A [`Peer`]'s number means something only in this process.

use ferry_transport::{Name, Peer};

use super::Context;
use crate::Process;
use crate::group::Group;

impl Process {
    /// A number for `peer` that every process agrees on, and that tells it from all others.
    pub(crate) fn identity(&self, peer: Peer) -> u64 {
        let Name { job, rank } = self.name_of(peer);
        Context(job).derive(rank.into()).0
    }

    /// The group in a form to send.
    pub(super) fn export_group(&self, group: &Group) -> Vec<u8> {
        group.iter().flat_map(|peer| self.name_of(peer).to_bytes()).collect()
    }

    /// Reads what [`Self::export_group`] wrote in another process, if all the members are of this job.
    pub(super) fn import_group(&self, bytes: &[u8]) -> Option<Group> {
        let names = bytes.as_chunks().0.iter().map(|&name| Name::from_bytes(name));
        let is_ours = |name: Name| name.job == self.job().id() && name.rank < self.job().size();
        names.clone().all(is_ours).then(|| Group::from_peers(names.map(|name| Peer(name.rank))))
    }

    pub(super) fn is_of_this_job(&self, group: &Group) -> bool {
        group.iter().all(|peer| peer.0 < self.job().size())
    }

    /// Derives a context by the members of a group, in their order.
    pub(super) fn mark(&self, context: Context, group: &Group) -> Context {
        group.iter().fold(context, |context, peer| context.derive(self.identity(peer)))
    }
}
