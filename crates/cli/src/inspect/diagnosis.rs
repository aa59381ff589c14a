//! The report of what every rank is doing, with equivalent ranks shown as one class.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ferry_boot::inspection::QueuedOperation;
use ferry_boot::stack::{Position, StackFrame};

use super::proctable::{ProcEntry, ProcTable};
use super::units;
use crate::node::{RankId, Snapshot};
use crate::stacks::text;
use crate::words::printable;

const MOST_CLASSES: usize = 12;
const MOST_IDS: usize = 4;
/// Fewer ranks than this are clearer listed one by one than by their peers' distances.
const FEWEST_RELATIVE: usize = 3;

type ClassMember<'a> = (RankId, &'a ProcEntry);

/// All that the ranks of an equivalence class have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    job: u32,
    doing: String,
    details: Vec<String>,
    stacks: Vec<String>,
}

/// What is said before and after the ranks.
pub struct Report {
    pub heading: String,
    pub footer: &'static str,
}

impl Report {
    pub fn new(heading: String) -> Self {
        Self { heading, footer: "" }
    }

    pub fn with(self, ranks: &ProcTable) -> String {
        format!("{}\n{}{}", self.heading, describe(ranks), self.footer)
    }
}

fn describe(proctable: &ProcTable) -> String {
    let mut classes = classify(proctable);
    // The few that differ from the rest are the likeliest cause, unless they belong to a spawned job that is over.
    classes.sort_by_key(|(key, members)| (key.job != 0 && members[0].1.has_exited, members.len()));
    let left_out: usize = classes.drain(classes.len().min(MOST_CLASSES)..).map(|(_, members)| members.len()).sum();
    classes.sort_by_key(|(_, members)| members[0].0);

    let mut text = String::new();
    for (key, members) in classes {
        let waits = || members.iter().filter_map(|(id, rank)| Some((id, rank.wait()?)));
        let length = waits().map(|(_, (_, length))| length).min();
        let length = length.map_or(String::new(), |length| format!(" for {:.0} s", length.as_secs_f64().max(1.0)));
        let _ = writeln!(text, "  {}: {}{length}{}", printable(&who(&members)), key.doing, process_ids(&members));
        let unmatched = waits().find(|(_, (wait, _))| !wait.near_matches.is_empty());
        let near_matches = unmatched.into_iter().flat_map(|(id, (wait, _))| {
            wait.near_matches.iter().map(move |message| format!("unmatched at rank {}: {message}", id.rank))
        });
        for line in key.details.into_iter().chain(stack_lines(members[0].1, |frame| frame)).chain(near_matches) {
            let _ = writeln!(text, "      {}", printable(&line));
        }
    }
    if left_out > 0 {
        let _ = writeln!(text, "  ranks not shown: {left_out}");
    }
    if proctable.unjoined() > 0 {
        let _ = writeln!(text, "  processes that have not called MPI_Init: {}", proctable.unjoined());
    }
    text
}

/// Such as `ranks 0-3, 7 on node1`.
pub fn name(proctable: &ProcTable, ranks: &BTreeSet<RankId>) -> String {
    let members: Vec<_> = ranks.iter().map(|id| (*id, &proctable.ranks[id])).collect();
    printable(&who(&members))
}

/// Ranks are alike if they name the same peers, or else peers at the same distances.
fn classify(proctable: &ProcTable) -> Vec<(ClassKey, Vec<ClassMember<'_>>)> {
    // The keys rise, so each job's entry ends up as its highest rank plus one.
    let sizes: BTreeMap<_, _> = proctable.ranks.keys().map(|id| (id.job, id.rank + 1)).collect();
    let absolute = group(proctable.ranks.iter().map(|(&id, rank)| (id, rank)), |_| None);
    let (mut classes, alone): (Vec<_>, Vec<_>) = absolute.into_iter().partition(|(_, members)| members.len() > 1);
    let mut alone: Vec<_> = alone.into_iter().map(|(_, members)| members[0]).collect();
    alone.sort_by_key(|(id, _)| *id);
    for (key, members) in group(alone.into_iter(), |id| Some((id.rank, sizes[&id.job]))) {
        match members.len() {
            FEWEST_RELATIVE.. => classes.push((key, members)),
            _ => classes.extend(group(members.into_iter(), |_| None)),
        }
    }
    classes
}

/// `origin` gives the rank that peers are counted from, and the size of its job.
fn group<'a>(
    members: impl Iterator<Item = ClassMember<'a>>,
    origin: impl Fn(RankId) -> Option<(u32, u32)>,
) -> BTreeMap<ClassKey, Vec<ClassMember<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (id, rank) in members {
        let stacks = stack_lines(rank, to_function);
        let mut key = ClassKey { job: id.job, doing: rank.doing(), stacks, details: Vec::new() };
        if let Some((wait, _)) = rank.wait() {
            key.details.extend(wait.operations.iter().map(|it| describe_operation(it, origin(id))));
            if wait.operations_left_out > 0 {
                key.details.push(format!("and {} more", wait.operations_left_out));
            }
            key.details.extend(wait.doubt.iter().map(|doubt| format!("may yet go on, since {doubt}")));
        }
        groups.entry(key).or_default().push((id, rank));
    }
    groups
}

/// Where a rank waits, in brief, and the whole stacks of its threads that work. Each of their frames passes through `shown`.
fn stack_lines(rank: &ProcEntry, shown: fn(StackFrame) -> StackFrame) -> Vec<String> {
    let Some(Snapshot { wait, threads, is_blocked, .. }) = &rank.snapshot else { return Vec::new() };
    let (is_waiting, has_main) = (rank.wait().is_some() || *is_blocked, !is_blocked);
    let mut lines = Vec::from_iter(text::summary(wait).filter(|_| is_waiting));
    match threads {
        Err(cause) if !is_waiting => lines.push(format!("its stack cannot be read: {cause}")),
        Err(_) => {}
        Ok(stacks) => {
            for (index, stack) in stacks.iter().enumerate().skip(usize::from(is_waiting && has_main)) {
                let frames = text::lines(&Vec::from_iter(stack.iter().cloned().map(shown)));
                if index == 0 && has_main {
                    lines.extend(frames);
                } else {
                    lines.push("and in another thread".into());
                    lines.extend(frames.iter().map(|frame| format!("  {frame}")));
                }
            }
        }
    }
    lines
}

/// Ranks that run the same function are alike, if there are no lines to tell more.
fn to_function(frame: StackFrame) -> StackFrame {
    if frame.has_line() { frame } else { StackFrame { position: Position::Offset(0), ..frame } }
}

/// Those of the first few ranks, in their order.
fn process_ids(members: &[ClassMember]) -> String {
    let mut ids = Vec::from_iter(members.iter().map_while(|(_, rank)| Some(rank.snapshot.as_ref()?.pid.to_string())));
    if ids.len() > MOST_IDS {
        ids.splice(MOST_IDS.., ["...".into()]);
    }
    match &ids[..] {
        [] => String::new(),
        [id] => format!(" (process {id})"),
        _ => format!(" (processes {})", ids.join(", ")),
    }
}

fn describe_operation(operation: &QueuedOperation, origin: Option<(u32, u32)>) -> String {
    let peer = |peer: u32| match origin {
        Some((rank, size)) if peer < size => match (peer + size - rank) % size {
            0 => "itself".into(),
            ahead if ahead <= size / 2 => format!("its rank + {ahead}"),
            ahead => format!("its rank - {}", size - ahead),
        },
        _ => format!("rank {peer}"),
    };
    match operation {
        QueuedOperation::Receive { from, tag, comm } => {
            let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
            format!("receive from {} with {tag} on {comm}", from.map_or("any rank".into(), peer))
        }
        QueuedOperation::Send { to, tag, comm } => format!("send to {} with tag {tag} on {comm}", peer(*to)),
        QueuedOperation::Collective { turn, comm } => format!("{turn} on {comm}"),
    }
}

fn who(members: &[ClassMember]) -> String {
    let ranks = units::ranks(&Vec::from_iter(members.iter().map(|(id, _)| id.rank)));
    let (first, rank) = members[0];
    let job = if first.job == 0 { String::new() } else { format!(" of spawned job {}", first.job) };
    let hosts = match members.iter().map(|(_, rank)| &rank.host).collect::<BTreeSet<_>>().len() {
        1 => rank.host.clone(),
        count => format!("{count} hosts"),
    };
    format!("{ranks}{job} on {hosts}")
}

#[cfg(test)]
mod tests {
    use ferry_boot::inspection::Wait;

    use super::*;

    #[test]
    fn a_large_ring_folds_and_its_odd_rank_stands_out() {
        let mut proctable = ProcTable { processes: 4096, ..ProcTable::default() };
        for rank in 0..4096 {
            let (id, tag) = (RankId { job: 0, rank }, if rank == 77 { 8 } else { 7 });
            let operations =
                vec![QueuedOperation::Receive { from: Some((rank + 1) % 4096), tag: Some(tag), comm: "c".into() }];
            let entry = proctable.ranks.entry(id).or_default();
            entry.host = format!("node{}", rank / 64);
            entry.set_waiting(Wait { call: "MPI_Recv".into(), operations, ..Wait::default() }.into());
        }
        let text = describe(&proctable);
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        assert!(lines[0].starts_with("ranks 0-76, 78-4095 on 64 hosts: waiting in MPI_Recv"), "{text}");
        assert_eq!(lines[1], "receive from its rank + 1 with tag 7 on c");
        assert!(lines[2].starts_with("rank 77 on node1:"), "{text}");
        assert_eq!(lines[3..], ["receive from rank 78 with tag 8 on c"]);
    }
}
