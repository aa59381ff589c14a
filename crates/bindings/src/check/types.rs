//! Finds the datatypes that a call sends and expects, by the names that the standard gives its parameters.

use std::sync::Arc;

use ferry_core::datatype::{Buffer, Datatype, TypeSignature};
use ferry_core::tools::check::types::{self, Declaration, Types};
use ferry_core::{Comm, Message, PROC_NULL, Process, Result, coll, error};
use ferry_params::CheckKind;

use super::arguments::Arguments;
use crate::{Address, Array};

/// A bad argument declares nothing, and is left for the call itself to refuse.
pub fn declare(process: &Process, arguments: Arguments) -> Result<()> {
    let of_messages = arguments.of_messages().filter(|_| process.tools().checker.looks_for(CheckKind::Types));
    let (sent, expected) = of_messages.or_else(|| arguments.of_collective()).unwrap_or_default();
    let is_receive = !expected.is_empty();
    types::declare(Declaration { call: arguments.procedure.name, sent, expected });
    if let Some(Some(message)) = is_receive.then(|| arguments.get::<Option<Message>>("message")).flatten() {
        process.tools().check_matched(process.engine(), message);
    }
    let complaint = arguments.one_sided_mismatch().filter(|_| process.is_checking());
    complaint.map_or(Ok(()), |complaint| process.tools().judge_here(CheckKind::Types, error!(Type, "{complaint}")))
}

impl Arguments {
    fn of_messages(self) -> Option<(Types, Types)> {
        self.find("buf").or(self.find("sendtag")).filter(|_| self.find("partitions").is_none())?;
        let side = |peer: &str, own_type: &str| match self.get::<i32>(peer) {
            Some(PROC_NULL) | None => Vec::new(),
            Some(_) => self.single(if self.find(own_type).is_some() { own_type } else { "datatype" }),
        };
        let expected =
            if self.find("message").is_some() { self.single("datatype") } else { side("source", "recvtype") };
        Some((side("dest", "sendtype"), expected))
    }

    /// Reads no argument that the standard says is ignored on this rank.
    fn of_collective(self) -> Option<(Types, Types)> {
        let (comm, root) = (self.get::<&Comm>("comm").filter(|_| self.is_collective())?, self.get::<i32>("root"));
        let is_root =
            root.map_or(Ok(false), |root| coll::is_root(comm, root)).ok().filter(|_| root != Some(PROC_NULL))?;
        let has_own_part = !(is_root && comm.is_inter());
        let (sends, receives) = match root {
            None => (true, true),
            Some(_) if self.is_named("bcast") || self.is_named("scatter") => (is_root, has_own_part),
            Some(_) => (has_own_part, is_root),
        };
        if self.find("op").is_some() || self.is_named("bcast") {
            let types = |matters| if matters { self.single("datatype") } else { Vec::new() };
            return Some((types(sends), types(receives)));
        }
        let neighbours = comm.neighbours().ok().filter(|_| self.is_named("neighbor"));
        let all = comm.partners().size();
        let (outgoing, incoming) = neighbours.map_or((all, all), |it| (it.destinations.len(), it.sources.len()));
        let expected = if receives { self.side("recv", incoming)?.unwrap_or_default() } else { Vec::new() };
        let sent = if sends { self.side("send", outgoing)?.unwrap_or_else(|| expected.clone()) } else { Vec::new() };
        Some((sent, expected))
    }

    /// Both sides of a one-sided call are described at its origin.
    fn one_sided_mismatch(self) -> Option<String> {
        self.get::<i32>("target_rank").filter(|&rank| rank != PROC_NULL && self.find("op").is_none())?;
        let [origin, target] = ["origin_datatype", "target_datatype"].map(|name| self.get::<&Datatype>(name));
        let target_len = target?.packed_size(self.get("target_count")?).ok()?;
        let len = self.get::<Buffer>("origin_addr")?.len().min(target_len);
        let mismatch = TypeSignature::of(origin?).mismatch(&TypeSignature::of(target?), len)?;
        Some(format!("the origin's data {mismatch} at the target"))
    }

    /// The types of the `send` or `recv` side, which has so many blocks. The inner `None` is `MPI_IN_PLACE`.
    fn side(self, side: &str, blocks: usize) -> Option<Option<Types>> {
        let Some(_) = self.get::<Option<Address>>(&format!("{side}buf"))? else { return Some(None) };
        let Some(types) = self.get::<Array<&Datatype>>(&format!("{side}types")) else {
            return Some(Some(self.single(&format!("{side}type"))));
        };
        let counts = self.get::<Array<usize>>(&format!("{side}counts"))?;
        let datatype = |block| counts.get(block).ok().filter(|&count| count > 0).and_then(|_| types.get(block).ok());
        let signature = |block| Arc::new(datatype(block).map(TypeSignature::of).unwrap_or_default());
        Some(Some((0..blocks).map(signature).collect()))
    }

    fn single(self, name: &str) -> Types {
        Vec::from_iter(self.get::<&Datatype>(name).map(|datatype| Arc::new(TypeSignature::of(datatype))))
    }
}
