//! The table of `ferry top`.

use ferry_boot::profile::{Flow, Profile};

use super::proctable::{ProcEntry, ProcTable};
use super::profile::{flows, seconds_in_mpi};
use super::units;
use crate::node::RankId;
use crate::words::printable;

const BAR: usize = 10;

/// What a rank did between its last two profiles, for each second.
#[derive(Clone)]
pub struct Rates {
    in_mpi: f64,
    messages: f64,
    bytes: f64,
    busiest_call: String,
}

impl Rates {
    pub fn between(before: &Profile, after: &Profile) -> Self {
        let rate = |measure: &dyn Fn(&Profile) -> f64| {
            (measure(after) - measure(before)).max(0.0) / (after.seconds - before.seconds).max(1e-9)
        };
        let sent = |measure: fn(&Flow) -> u64| rate(&|profile| flows(profile).map(|flow| measure(flow) as f64).sum());
        let earlier = |name: &str| before.calls.iter().find(|call| call.name == name).map_or(0.0, |call| call.seconds);
        let gains = after.calls.iter().map(|call| (call.seconds - earlier(&call.name), &call.name));
        let busiest = gains.filter(|(gain, _)| *gain > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            in_mpi: rate(&seconds_in_mpi).min(1.0),
            messages: sent(|flow| flow.messages),
            bytes: sent(|flow| flow.bytes),
            busiest_call: busiest.map(|(_, name)| name.clone()).unwrap_or_default(),
        }
    }
}

/// If there are too many ranks for so many lines, those that the others wait for come first.
pub fn table(proctable: &ProcTable, most_lines: usize) -> String {
    let mut ranks: Vec<_> = proctable.ranks.iter().filter(|(_, rank)| !rank.has_exited).collect();
    let waiting = ranks.iter().filter(|(_, rank)| rank.wait().is_some()).count();
    let rates: Vec<_> = ranks.iter().filter_map(|(_, rank)| rank.rates.as_ref()).collect();
    let total = |measure: fn(&Rates) -> f64| rates.iter().copied().map(measure).sum::<f64>();
    let (messages, bytes) = (units::count(total(|it| it.messages)), units::bytes(total(|it| it.bytes)));
    let figures = match rates.len() {
        0 => "for time and traffic, start the job with mpirun --profile FILE".into(),
        count => {
            format!("{:.0}% in MPI, {messages} messages/s, {bytes}/s", 100.0 * total(|it| it.in_mpi) / count as f64)
        }
    };
    let mut lines = vec![
        format!("ranks: {}, waiting: {waiting}; {figures}", ranks.len()),
        String::new(),
        columns(["RANK", "HOST", "IN MPI", "MSG/S", "SENT/S", "MOSTLY IN", "STATE"].map(Into::into)),
    ];
    let room = most_lines.saturating_sub(lines.len());
    if ranks.len() > room {
        lines[1] = format!("the {room} that wait least:");
        let key = |rank: &ProcEntry| (rank.wait().is_some(), rank.rates.as_ref().map(|it| (it.in_mpi * 100.0) as u32));
        ranks.sort_by_cached_key(|(_, rank)| key(rank));
    }
    lines.extend(ranks.into_iter().take(room).map(|(&id, rank)| row(id, rank)));
    lines.join("\n") + "\n"
}

fn row(id: RankId, rank: &ProcEntry) -> String {
    let [share, messages, bytes, call] = rank.rates.as_ref().map_or_else(Default::default, |rates| {
        let bar = "#".repeat((rates.in_mpi * BAR as f64).round() as usize);
        let share = format!("{bar:.<BAR$} {:3.0}%", 100.0 * rates.in_mpi);
        [share, units::count(rates.messages), units::bytes(rates.bytes), rates.busiest_call.clone()]
    });
    columns([units::rank_label(id.job, id.rank), printable(&rank.host), share, messages, bytes, call, rank.doing()])
}

fn columns([rank, host, share, messages, bytes, call, state]: [String; 7]) -> String {
    format!("{rank:>5}  {host:12.12}  {share:15}  {messages:>7}  {bytes:>9}  {call:16}  {state}")
}
