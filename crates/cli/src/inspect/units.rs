//! Figures and names as people read them.

const MOST_RUNS: usize = 6;

pub fn bytes(amount: f64) -> String {
    scaled(amount, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

pub fn count(amount: f64) -> String {
    scaled(amount, 1000.0, &["", "k", "M", "G", "T"])
}

pub fn seconds(amount: f64) -> String {
    scaled(amount * 1e9, 1000.0, &[" ns", " µs", " ms", " s"])
}

/// A rank of a spawned job has the job's number in front.
pub fn rank_label(job: u32, rank: u32) -> String {
    if job == 0 { rank.to_string() } else { format!("{job}.{rank}") }
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 && part > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// Such as `rank 2`, or `ranks 0-3, 7`.
pub fn ranks(ranks: &[u32]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, rank_list(ranks.iter().copied()))
}

/// Such as `0-3, 7`, of ranks in rising order.
pub fn rank_list(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(ranks);
    let describe = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut runs = Vec::from_iter(ranks.chunk_by(|a, b| a + 1 == *b).take(MOST_RUNS + 1).map(describe));
    if let Some(one_more) = runs.get_mut(MOST_RUNS) {
        *one_more = format!("... ({} in all)", ranks.len());
    }
    runs.join(", ")
}

/// With three significant digits, unless it is a whole number.
fn scaled(mut amount: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while amount >= step && unit + 1 < units.len() {
        (amount, unit) = (amount / step, unit + 1);
    }
    let decimals =
        if unit == 0 || amount.fract() == 0.0 { 0 } else { usize::from(amount < 100.0) + usize::from(amount < 10.0) };
    format!("{:.decimals$}{}", amount.abs(), units[unit])
}
