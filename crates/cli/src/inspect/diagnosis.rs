//! The report of what every rank is doing, with like ranks folded together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ferry_boot::inspection::{CodeAddress, Operation};

use super::board::{Board, Rank};
use super::source::Sources;
use super::units::printable;
use crate::node::RankId;

const MOST_FOLDS: usize = 12;
const MOST_RUNS: usize = 6;
/// Fewer ranks than this are clearer listed one by one than by their peers' distances.
const FEWEST_RELATIVE: usize = 3;

type Member<'a> = (RankId, &'a Rank);

/// All that the ranks of a fold have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    job: u32,
    doing: String,
    stack: &'a [CodeAddress],
    details: Vec<String>,
}

pub fn describe(board: &Board) -> String {
    let mut folds = fold(board);
    // The few that differ from the rest are the likeliest cause, unless they belong to a spawned job that is over.
    folds.sort_by_key(|(likeness, members)| (likeness.job != 0 && members[0].1.has_exited, members.len()));
    let left_out: usize = folds.drain(folds.len().min(MOST_FOLDS)..).map(|(_, members)| members.len()).sum();
    folds.sort_by_key(|(_, members)| members[0].0);

    let (mut text, mut sources) = (String::new(), Sources::default());
    for (likeness, members) in folds {
        let waits = || members.iter().filter_map(|(id, rank)| Some((id, rank.wait()?)));
        let length = waits().map(|(_, (_, length))| length).min();
        let length = length.map_or(String::new(), |length| format!(" for {:.0} s", length.as_secs_f64().max(1.0)));
        let _ = writeln!(text, "  {}: {}{length}", printable(&who(&members)), likeness.doing);
        let strays = waits().find(|(_, (wait, _))| !wait.strays.is_empty()).into_iter().flat_map(|(id, (wait, _))| {
            wait.strays.iter().map(move |stray| format!("unmatched at rank {}: {stray}", id.rank))
        });
        for line in likeness.details.into_iter().chain(sources.describe(likeness.stack)).chain(strays) {
            let _ = writeln!(text, "      {}", printable(&line));
        }
    }
    if left_out > 0 {
        let _ = writeln!(text, "  ranks not shown: {left_out}");
    }
    if board.outsiders() > 0 {
        let _ = writeln!(text, "  processes that have not called MPI_Init: {}", board.outsiders());
    }
    text
}

/// Such as `ranks 0-3, 7 on node1`.
pub fn name(board: &Board, ranks: &BTreeSet<RankId>) -> String {
    let members: Vec<_> = ranks.iter().map(|id| (*id, &board.ranks[id])).collect();
    printable(&who(&members))
}

/// Ranks are alike if they name the same peers, or else peers at the same distances.
fn fold(board: &Board) -> Vec<(Likeness<'_>, Vec<Member<'_>>)> {
    // The last rank of a job has the last word.
    let sizes: BTreeMap<_, _> = board.ranks.keys().map(|id| (id.job, id.rank + 1)).collect();
    let absolute = group(board.ranks.iter().map(|(&id, rank)| (id, rank)), |_| None);
    let (mut folds, alone): (Vec<_>, Vec<_>) = absolute.into_iter().partition(|(_, members)| members.len() > 1);
    let mut alone: Vec<_> = alone.into_iter().map(|(_, members)| members[0]).collect();
    alone.sort_by_key(|(id, _)| *id);
    for (likeness, members) in group(alone.into_iter(), |id| Some((id.rank, sizes[&id.job]))) {
        match members.len() {
            FEWEST_RELATIVE.. => folds.push((likeness, members)),
            _ => folds.extend(group(members.into_iter(), |_| None)),
        }
    }
    folds
}

/// `origin` gives the rank that peers are counted from, and the size of its job.
fn group<'a>(
    members: impl Iterator<Item = Member<'a>>,
    origin: impl Fn(RankId) -> Option<(u32, u32)>,
) -> BTreeMap<Likeness<'a>, Vec<Member<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (id, rank) in members {
        let mut likeness = Likeness { job: id.job, doing: rank.doing(), stack: &[], details: Vec::new() };
        if let Some((wait, _)) = rank.wait() {
            likeness.stack = &wait.stack;
            likeness.details.extend(wait.operations.iter().map(|it| describe_operation(it, origin(id))));
            likeness
                .details
                .extend((wait.operations_left_out > 0).then(|| format!("and {} more", wait.operations_left_out)));
            likeness.details.extend(wait.doubt.iter().map(|doubt| format!("may yet go on, since {doubt}")));
        }
        groups.entry(likeness).or_default().push((id, rank));
    }
    groups
}

fn describe_operation(operation: &Operation, origin: Option<(u32, u32)>) -> String {
    let peer = |peer: u32| match origin {
        Some((rank, size)) if peer < size => match (peer + size - rank) % size {
            0 => "itself".into(),
            ahead if ahead <= size / 2 => format!("its rank + {ahead}"),
            ahead => format!("its rank - {}", size - ahead),
        },
        _ => format!("rank {peer}"),
    };
    match operation {
        Operation::Receive { from, tag, comm } => {
            let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
            format!("receive from {} with {tag} on {comm}", from.map_or("any rank".into(), peer))
        }
        Operation::Send { to, tag, comm } => format!("send to {} with tag {tag} on {comm}", peer(*to)),
        Operation::Collective { turn, comm } => format!("{turn} on {comm}"),
    }
}

fn who(members: &[Member]) -> String {
    let runs: Vec<_> = members.chunk_by(|(a, _), (b, _)| a.rank + 1 == b.rank).collect();
    let describe = |run: &&[Member]| match run {
        [(first, _), .., (last, _)] => format!("{}-{}", first.rank, last.rank),
        _ => run[0].0.rank.to_string(),
    };
    let mut ranks = runs.iter().take(MOST_RUNS).map(describe).collect::<Vec<_>>().join(", ");
    if runs.len() > MOST_RUNS {
        ranks += &format!(", ... ({} in all)", members.len());
    }
    let (first, rank) = members[0];
    let job = if first.job == 0 { String::new() } else { format!(" of spawned job {}", first.job) };
    let hosts = match members.iter().map(|(_, rank)| &rank.host).collect::<BTreeSet<_>>().len() {
        1 => rank.host.clone(),
        count => format!("{count} hosts"),
    };
    format!("rank{} {ranks}{job} on {hosts}", if members.len() > 1 { "s" } else { "" })
}

#[cfg(test)]
mod tests {
    use ferry_boot::inspection::Wait;

    use super::*;

    #[test]
    fn a_large_ring_folds_and_its_odd_rank_stands_out() {
        let mut board = Board { processes: 4096, ..Board::default() };
        for rank in 0..4096 {
            let (id, tag) = (RankId { job: 0, rank }, if rank == 77 { 8 } else { 7 });
            let operations =
                vec![Operation::Receive { from: Some((rank + 1) % 4096), tag: Some(tag), comm: "c".into() }];
            board.admit(id, &format!("node{}", rank / 64));
            board.waits(id, Wait { call: "MPI_Recv".into(), operations, ..Wait::default() });
        }
        let text = describe(&board);
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        assert!(lines[0].starts_with("ranks 0-76, 78-4095 on 64 hosts: waiting in MPI_Recv"), "{text}");
        assert_eq!(lines[1], "receive from its rank + 1 with tag 7 on c");
        assert!(lines[2].starts_with("rank 77 on node1:"), "{text}");
        assert_eq!(lines[3..], ["receive from rank 78 with tag 8 on c"]);
    }
}
