//! How hosts are written: in `--host`, in Open MPI's and Hydra's host files, and in rank files.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::options::for_each_line;
use crate::binding::{Binding, Pin, cpu_list};
use crate::words::halves;

/// No job has more ranks than this, and no list more hosts.
pub const COUNT_LIMIT: u32 = 1 << 24;
const HOST_SETTINGS: &str = "slots=N, max_slots=N, user=NAME, port=N or binding=HOW";

/// One mention of a host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostEntry {
    pub name: String,
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// A value of `--bind-to`.
    pub binding: Option<String>,
}

pub fn parse_list(list: &str) -> Result<Vec<HostEntry>> {
    list.split(',').map(|word| HostEntry::parse(word.trim())).collect()
}

pub fn read_host_file(path: &Path) -> Result<Vec<HostEntry>> {
    let (mut entries, mut excluded) = (Vec::new(), Vec::new());
    for_each_line(path, |line, _| {
        match line.strip_prefix('^') {
            Some(line) => excluded.push(HostEntry::parse(line)?.name),
            None => entries.push(HostEntry::parse(line)?),
        }
        Ok(())
    })?;
    entries.retain(|entry| !excluded.iter().any(|name| is_same_host(name, &entry.name)));
    ensure!(!entries.is_empty(), "the host file {} names no host", path.display());
    Ok(entries)
}

/// The host and cores of each rank, from lines like `rank 0=node1 slot=1:0-2`.
pub fn read_rank_file(path: &Path) -> Result<Vec<(HostEntry, Option<Pin>)>> {
    let mut ranks = std::collections::BTreeMap::new();
    for_each_line(path, |line, _| {
        let (rank, host, pin) = match words(line)[..] {
            ["rank", rank, host] => (rank, host, None),
            ["rank", rank, host, "slot" | "slots", pin] => (rank, host, Some(parse_pin(pin)?)),
            _ => bail!("expected `rank N=HOST slot=CORES`, found {line:?}"),
        };
        let rank: usize = rank.parse().ok().with_context(|| format!("{rank:?} is not a rank"))?;
        ensure!(ranks.insert(rank, (HostEntry::parse(host)?, pin)).is_none(), "rank {rank} is placed twice");
        Ok(())
    })?;
    if let Some(missing) = (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
        bail!("the rank file {} does not place rank {missing}", path.display());
    }
    Ok(ranks.into_values().collect())
}

/// A name without a domain stands for that name in any domain.
pub fn is_same_host(one: &str, other: &str) -> bool {
    one == other || short_name(one) == other || one == short_name(other)
}

/// A name without its domain. An address stays whole.
pub fn short_name(name: &str) -> &str {
    if name.parse::<IpAddr>().is_ok() { name } else { halves(name, '.').0 }
}

pub fn count(text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=COUNT_LIMIT).contains(count));
    count.with_context(|| format!("expected a number from 1 to {COUNT_LIMIT}, found {text:?}"))
}

impl HostEntry {
    pub fn new(name: &str, slots: u32) -> Result<Self> {
        Ok(Self { name: checked(name)?, slots: Some(slots), ..Self::default() })
    }

    /// Reads `[user@]host[:slots] [key=value]...`.
    fn parse(line: &str) -> Result<Self> {
        let words = words(line.split('#').next().unwrap_or_default());
        let [host, settings @ ..] = &words[..] else { bail!("a host's name is missing") };
        let (user, host) = host.split_once('@').map_or((None, *host), |(user, host)| (Some(user), host));
        let (name, slots) = match host.rsplit_once(':') {
            Some((name, slots)) if host.trim_matches(['[', ']']).parse::<IpAddr>().is_err() => (name, Some(slots)),
            _ => (host, None),
        };
        let mut entry = Self {
            name: checked(name.trim_matches(['[', ']']))?,
            slots: slots.map(count).transpose()?,
            user: user.map(checked).transpose()?,
            ..Self::default()
        };
        for setting in settings.chunks(2) {
            match *setting {
                ["slots" | "cpu" | "count", value] => entry.slots = Some(count(value)?),
                ["max_slots" | "max-slots", value] => entry.max_slots = Some(count(value)?),
                ["user" | "username", value] => entry.user = Some(checked(value)?),
                ["port", value] => entry.port = Some(value.parse().with_context(|| format!("bad port {value:?}"))?),
                ["binding", value] => entry.binding = Binding::default().bind_to(value).map(|()| Some(value.into()))?,
                // Hydra is told which of a host's addresses to use, whereas Ferry finds one that works.
                ["ifhn", _] => {}
                _ => bail!("expected {HOST_SETTINGS}, found {:?}", setting.join("=")),
            }
        }
        entry.slots = entry.slots.or(entry.max_slots);
        Ok(entry)
    }
}

/// An equals sign parts words as a space does, so people may put spaces around it.
fn words(line: &str) -> Vec<&str> {
    line.split(|c: char| c == '=' || c.is_whitespace()).filter(|word| !word.is_empty()).collect()
}

/// Names become arguments of `ssh`, where they must not pass for options or shell syntax.
fn checked(name: &str) -> Result<String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c));
    ensure!(plain && !name.is_empty() && !name.starts_with('-'), "{name:?} is not a valid name");
    Ok(name.into())
}

fn parse_pin(text: &str) -> Result<Pin> {
    let (packages, cores) = text.split_once(':').map_or((None, text), |(packages, cores)| (Some(packages), cores));
    let cores = if cores == "*" { None } else { Some(cpu_list(cores)?) };
    Ok(Pin { packages: packages.map(cpu_list).transpose()?, cores })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_syntaxes_are_read() {
        let four = |name| HostEntry::new(name, 4).unwrap();
        for line in ["a:4", "a slots=4", "a\tslots = 4#fast", "a cpu=4"] {
            assert_eq!(HostEntry::parse(line).unwrap(), four("a"), "{line}");
        }
        assert_eq!(HostEntry::parse("[fd00::1]:4").unwrap(), four("fd00::1"));
        assert_eq!(HostEntry::parse("fd00::1").unwrap().slots, None);
        let full = HostEntry { user: Some("me".into()), port: Some(22), max_slots: Some(6), ..four("a") };
        assert_eq!(HostEntry::parse("me@a slots=4 max_slots=6 port=22").unwrap(), full);
    }

    #[test]
    fn mistakes_are_refused() {
        for line in ["", "a:0", "a:x", "a slots", "a slot=2", "a b", "-v", "a;b", "a port=99999", "a binding=user:x"] {
            assert!(HostEntry::parse(line).is_err(), "{line}");
        }
    }
}
