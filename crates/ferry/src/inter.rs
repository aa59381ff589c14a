//! Inter-communicators: between two groups of one job, or between a job and one that it has spawned.

use std::ffi::OsStr;

use ferry_core::dynamic::SpawnCommand;
use ferry_core::info::Info;
use ferry_core::{Class, construct, dynamic};
use ferry_derive::watched;

use crate::comm::int;
use crate::{Comm, Result, Tag};

/// Inter-communicators.
///
/// One has two groups. [`rank`](Self::rank) and [`size`](Self::size) tell of this rank's own, but the ranks in calls
/// are those of the other. In a collective each group gets what the other gave, and a [`Root`](crate::Root) serves the
/// other group. Scans, reductions in place, topologies, windows and files need a [`merge`](Self::merge) first.
#[watched]
impl Comm {
    /// The number of ranks in the other group, if this is an inter-communicator.
    pub fn remote_size(&self) -> Option<usize> {
        self.raw.remote_group().map(|remote| remote.size())
    }

    /// Collective over two disjoint groups, which it joins in an inter-communicator.
    ///
    /// Their leaders are their ranks 0, and talk over `bridge`, where the other one is `remote_leader`.
    ///
    /// ```
    /// ferry::testing::on_ranks(5, |world| {
    ///     let side = world.rank() % 2;
    ///     let both = world.split(side, 0)?.join(world, 1 - side, 0)?;
    ///     assert_eq!(both.remote_size(), Some([2, 3][side]));
    ///     assert_eq!(both.all_reduce_value(world.rank(), ferry::op::Sum)?, [1 + 3, 0 + 2 + 4][side]);
    ///     Ok(())
    /// });
    /// ```
    pub fn join(&self, bridge: &Self, remote_leader: usize, tag: u32) -> Result<Self> {
        let joined =
            construct::intercomm(&self.raw, 0, || Ok((&*bridge.raw, int(remote_leader, Class::Rank)?, tag.tag()?)))?;
        Ok(self.offspring(joined))
    }

    /// Collective. Both groups of an inter-communicator as one. A group that says `last` has the higher ranks.
    pub fn merge(&self, last: bool) -> Result<Self> {
        Ok(self.offspring(construct::merge(&self.raw, last)?))
    }

    /// Collective. Starts a new job, and returns an inter-communicator to it. Only rank 0's arguments matter.
    ///
    /// The program may be in any language. One of this crate finds the other end with
    /// [`take_parent`](Self::take_parent).
    ///
    /// ```
    /// use std::env;
    ///
    /// ferry::testing::on_ranks(1, |world| {
    ///     if let Some(manager) = world.take_parent() {
    ///         manager.gather(&[world.rank().pow(2)], &mut [], 0)?;
    ///         return manager.disconnect();
    ///     }
    ///     let workers = world.spawn(env::current_exe().unwrap(), env::args_os().skip(1), 3)?;
    ///     let mut squares = [0_usize; 3];
    ///     workers.gather(&[], &mut squares, ferry::Here)?;
    ///     assert_eq!(squares, [0, 1, 4]);
    ///     workers.disconnect()
    /// });
    /// ```
    pub fn spawn(
        &self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        ranks: usize,
    ) -> Result<Self> {
        let command = program.as_ref().into();
        let arguments = arguments.into_iter().map(|argument| argument.as_ref().into()).collect();
        let programs =
            || Ok(vec![SpawnCommand { command, arguments, processes: int(ranks, Class::Arg)?, hints: Info::new() }]);
        Ok(self.offspring(dynamic::spawn(&self.raw, 0, programs)?))
    }

    /// The inter-communicator to the ranks that spawned this job, if any did. Only the first call gets it, so that two
    /// threads cannot share it.
    pub fn take_parent(&self) -> Option<Self> {
        self.runtime.parent.lock().unwrap().take().map(|parent| Self::new(parent, self.runtime.clone()))
    }

    /// Collective. Waits for this communicator's messages. Two jobs that share no other can then end independently.
    pub fn disconnect(self) -> Result<()> {
        dynamic::disconnect(&self.raw)
    }
}
