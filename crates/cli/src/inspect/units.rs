//! Figures and names as people read them.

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

/// A user's text, unable to steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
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
