//! The hosts that a batch system has given this job.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::host_list::{HostEntry, count};
use super::options::for_each_line;

pub const SLURM_HOSTS: &str = "SLURM_JOB_NODELIST";

/// A few characters can stand for any number of hosts, so there are limits: more than any machine has, and what DNS allows.
const MOST_HOSTS: usize = 1 << 18;
const LONGEST_NAME: usize = 255;

/// Each batch system's variable, and how to read it.
type Reader = fn(&str) -> Result<Vec<HostEntry>>;
const SYSTEMS: [(&str, Reader); 4] =
    [(SLURM_HOSTS, slurm), ("PBS_NODEFILE", table), ("LSB_MCPU_HOSTS", lsf), ("PE_HOSTFILE", table)];

pub fn allocation_variables() -> impl Iterator<Item = &'static str> {
    SYSTEMS.into_iter().map(|(variable, _)| variable)
}

/// Empty outside a batch job.
pub fn find() -> Result<Vec<HostEntry>> {
    for (variable, read) in SYSTEMS {
        if let Ok(value) = env::var(variable) {
            return read(&value).with_context(|| format!("cannot read the allocation in {variable}"));
        }
    }
    Ok(Vec::new())
}

fn slurm(list: &str) -> Result<Vec<HostEntry>> {
    let counts = env::var("SLURM_TASKS_PER_NODE").or_else(|_| env::var("SLURM_JOB_CPUS_PER_NODE"));
    let (names, slots) = (slurm_names(list)?, slurm_counts(&counts.context("SLURM_TASKS_PER_NODE is not set")?)?);
    // Inside a job step the counts describe only the step; the allocation's other hosts then get a slot each.
    let slots = slots.into_iter().chain(std::iter::repeat(1));
    names.iter().zip(slots).map(|(name, slots)| HostEntry::new(name, slots)).collect()
}

/// Expands `a[01-03,7]x[1-2],b`.
pub fn slurm_names(mut list: &str) -> Result<Vec<String>> {
    let (mut names, mut stems) = (Vec::new(), vec![String::new()]);
    loop {
        let (plain, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
        ensure!(stems[0].len() + plain.len() <= LONGEST_NAME, "a name is longer than {LONGEST_NAME} bytes");
        stems.iter_mut().for_each(|stem| stem.push_str(plain));
        if let Some(bracketed) = rest.strip_prefix('[') {
            let (ranges, after) = bracketed.split_once(']').context("a bracket is not closed")?;
            let numbers = slurm_numbers(ranges, MOST_HOSTS.saturating_sub(names.len()) / stems.len())?;
            stems = stems.iter().flat_map(|stem| numbers.iter().map(move |number| format!("{stem}{number}"))).collect();
            list = after;
        } else {
            names.extend(std::mem::replace(&mut stems, vec![String::new()]));
            let Some(after) = rest.strip_prefix(',') else { return Ok(names) };
            list = after;
        }
    }
}

/// Expands `01-03,7`, keeping the leading zeros.
fn slurm_numbers(ranges: &str, limit: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (Ok(low), Ok(high)) = (first.parse::<u32>(), last.parse::<u32>()) else { bail!("bad range {range:?}") };
        ensure!(first.len() <= LONGEST_NAME, "a name is longer than {LONGEST_NAME} bytes");
        ensure!(low <= high, "the range {range} runs backwards");
        ensure!(numbers.len() + ((high - low) as usize) < limit, "it has more than {MOST_HOSTS} hosts");
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// Expands `4(x2),1`.
fn slurm_counts(text: &str) -> Result<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (slots, hosts) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        let hosts = count(hosts)? as usize;
        ensure!(counts.len() + hosts <= MOST_HOSTS, "it has more than {MOST_HOSTS} hosts");
        counts.extend(std::iter::repeat_n(count(slots)?, hosts));
    }
    Ok(counts)
}

/// PBS writes a line for each slot. SGE writes one for each host, with its slots in the second column.
fn table(path: &str) -> Result<Vec<HostEntry>> {
    let mut entries = Vec::new();
    for_each_line(Path::new(path), |line, _| {
        let mut columns = line.split_whitespace();
        entries.push(HostEntry::new(columns.next().unwrap_or_default(), columns.next().map_or(Ok(1), count)?)?);
        Ok(())
    })?;
    Ok(entries)
}

/// LSF alternates hosts and their slots.
fn lsf(text: &str) -> Result<Vec<HostEntry>> {
    let words: Vec<_> = text.split_whitespace().collect();
    words.chunks(2).map(|pair| HostEntry::new(pair[0], count(pair.get(1).unwrap_or(&""))?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_lists_expand() {
        let names = slurm_names("a[08-10,3],b,r[1-2]n[1-2]x").unwrap();
        assert_eq!(names.join(" "), "a08 a09 a10 a3 b r1n1x r1n2x r2n1x r2n2x");
        assert_eq!(slurm_counts("4(x2),1").unwrap(), [4, 4, 1]);
        for bad in ["a[1", "a[2-1]", "a[x]", "a[1-99999]b[1-99999]", "a[1-16777216]"] {
            assert!(slurm_names(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn fuzz_batch_systems_lists() {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        ferry_fuzz::fuzz(&["a[08-10,3],b,r[1-2]n[1-2]x"], move |list| slurm_names(&text(list)).is_ok());
        ferry_fuzz::fuzz(&["4(x2),1,16(x3)"], move |counts| slurm_counts(&text(counts)).is_ok());
        ferry_fuzz::fuzz(&["a 4 b 2"], move |list| lsf(&text(list)).is_ok());
        ferry_fuzz::fuzz_file(&["a\na\nb 4 all.q UNDEFINED\n"], |path| table(path.to_str().unwrap()).is_ok());
    }
}
