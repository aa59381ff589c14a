//! The grammars that say where ranks go: `--map-by`, `--rank-by`, and Intel MPI's pinning.

use anyhow::{Context, Result, bail, ensure};
use ferry_system::topology::Cpus;
use rustix::thread::CpuSet;

use super::Options;
use super::host_list::count;
use super::placement::MapPolicy;
use crate::binding::{NO_DEVICES, Numbering, OBJECTS, PinDomain, cpu_list, object_type, plain_name};
use crate::words::{Unsupported, halves, keyword};

const QUALIFIERS: &str = "pe pe-list file ordered span oversubscribe nooversubscribe nolocal hwtcpus corecpus inherit \
    noinherit display displayalloc donotlaunch";

/// Reads `POLICY[:QUALIFIER]...`. Open MPI 4 also puts commas between qualifiers.
pub fn map_by(options: &mut Options, text: &str) -> Result<()> {
    let has_own_commas = |part: &str| ["pe-l", "file="].iter().any(|start| part.to_lowercase().starts_with(start));
    let mut parts =
        text.split(':').flat_map(|part| part.splitn(if has_own_commas(part) { 1 } else { usize::MAX }, ','));
    let (policy, list) = halves(parts.next().unwrap_or_default(), '=');
    let words = format!("slot node seq ppr rankfile pe-list dist {OBJECTS}");
    match if policy.is_empty() { "" } else { keyword(&plain_name(policy)?, &words)? } {
        "" | "rankfile" => {}
        "slot" => options.mapping.order = MapPolicy::Slot,
        "node" => options.mapping.order = MapPolicy::Node,
        "seq" => options.mapping.order = MapPolicy::Lines,
        "pe-list" => options.apply("cpu-set", list)?,
        "dist" => bail!(Unsupported(NO_DEVICES)),
        "ppr" => {
            let (each, object) = parts.next().zip(parts.next()).context("expected ppr:N:WHAT, as in ppr:2:package")?;
            match keyword(object, &format!("node {OBJECTS}"))? {
                "node" => options.apply("N", each)?,
                level => {
                    (options.binding.spread, options.binding.per_object) =
                        (Some(object_type(level)?), Some(count(each)?))
                }
            }
        }
        level => options.binding.spread = Some(object_type(level)?),
    }
    parts.filter(|part| !part.is_empty()).try_for_each(|part| qualify_mapping(options, part))
}

fn qualify_mapping(options: &mut Options, text: &str) -> Result<()> {
    // Hydra's `core:2` steps by two cores.
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        options.binding.stride = Some(count(text)?);
        return Ok(());
    }
    let (key, value) = halves(text, '=');
    match keyword(key, QUALIFIERS)? {
        "pe" => options.apply("cpus-per-proc", value)?,
        "pe-list" => options.apply("cpu-set", value)?,
        "file" if options.mapping.order == MapPolicy::Lines => options.fallback.host_file = Some(value.into()),
        "file" => options.apply("rankfile", value)?,
        "ordered" => options.binding.cores_each = options.binding.cores_each.or(Some(1)),
        "span" => {
            options.mapping.numbering.get_or_insert(options.mapping.order);
            options.mapping.order = MapPolicy::Node;
        }
        "hwtcpus" => options.apply("use-hwthread-cpus", "")?,
        "corecpus" => drop(options.claim("use-hwthread-cpus")),
        "inherit" => options.warn("INHERIT", "a spawned job takes the free slots, and is not bound"),
        "noinherit" => {}
        "display" | "displayalloc" => options.apply("display-map", "")?,
        "donotlaunch" => options.apply("do-not-launch", "")?,
        flag => options.apply(flag, "")?,
    }
    Ok(())
}

/// Reads `POLICY[:span|:fill]`.
pub fn rank_by(options: &mut Options, text: &str) -> Result<()> {
    let (policy, qualifier) = halves(text, ':');
    let (order, numbering) = match keyword(policy, &format!("slot node fill span {OBJECTS}"))? {
        "slot" => (MapPolicy::Slot, None),
        "node" => (MapPolicy::Node, None),
        "fill" | "core" | "hwthread" => (MapPolicy::Slot, Some(Numbering::Fill(None))),
        "span" => (MapPolicy::Span, Some(Numbering::Round(None))),
        level => (MapPolicy::Slot, Some(Numbering::Round(Some(object_type(level)?)))),
    };
    let qualifier = if qualifier.is_empty() { "" } else { keyword(qualifier, "span fill")? };
    let (order, numbering) = match (qualifier, numbering) {
        ("span", Some(Numbering::Round(_))) => (MapPolicy::Span, numbering),
        ("fill", Some(Numbering::Round(level))) => (order, Some(Numbering::Fill(level))),
        _ => (order, numbering),
    };
    (options.mapping.numbering, options.binding.numbering) = (Some(order), numbering);
    Ok(())
}

pub fn oversubscribe(options: &mut Options, is_allowed: bool) {
    if options.claim("nooversubscribe") {
        options.mapping.within_slots = !is_allowed;
    }
}

/// Reads a number of CPUs, or `list:` and each rank's CPUs with colons between.
pub fn cpu_bind(options: &mut Options, text: &str) -> Result<()> {
    match text.strip_prefix("list:") {
        Some(lists) => options.apply("bind-to", format!("user:{}", lists.replace(',', "+").replace(':', ","))),
        None => count(text).map(|cpus| divide(options, PinDomain::Cpus(cpus))),
    }
}

/// Reads `I_MPI_PIN_DOMAIN`: a part of a host, a size with its layout, or hexadecimal masks in brackets.
pub fn pin_domain(options: &mut Options, text: &str, threads: Option<u32>) -> Result<()> {
    if let Some(masks) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        let listed = masks.split(',').map(mask).collect::<Result<_>>()?;
        if options.claim("bind-to") {
            options.binding.listed = Some(listed);
        }
        return Ok(());
    }
    let (size, layout) = halves(text, ':');
    ensure!(matches!(layout, "" | "compact"), Unsupported("a domain's CPUs are always next to each other"));
    match (size, threads) {
        ("auto", _) => divide(options, PinDomain::EqualShare),
        ("omp", Some(threads)) => divide(options, PinDomain::Cpus(threads)),
        ("omp" | "node", _) => options.apply("bind-to", "none")?,
        ("cache", _) => options.apply("bind-to", "l3cache")?,
        ("cache1" | "cache2" | "cache3", _) => options.apply("bind-to", format!("l{}cache", &size[5..]))?,
        _ if size.parse::<u32>().is_ok() => cpu_bind(options, size)?,
        _ => options.apply("bind-to", size)?,
    }
    Ok(())
}

/// Reads `I_MPI_PIN_PROCESSOR_LIST`: the CPU of each rank in turn, or a kind of CPU and how to go through them.
pub fn pin_list(options: &mut Options, text: &str) -> Result<()> {
    if let Ok(cpus) = cpu_list(text) {
        let cpus = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
        return options.apply("bind-to", format!("user:{cpus}"));
    }
    let (kind, order) = if text.contains(':') || !text.contains('=') { halves(text, ':') } else { ("", text) };
    let unit = match kind {
        "all" => "hwthread",
        "" | "allcores" => "core",
        "allsocks" | "allsockets" => "package",
        _ => bail!("expected a list like 0-3,8, or all, allcores or allsocks, found {kind:?}"),
    };
    match order {
        "" => {}
        "map=scatter" | "map=spread" => options.apply("map-by", "package")?,
        "map=bunch" => options.apply("map-by", "package").and_then(|()| options.apply("rank-by", "fill"))?,
        _ => bail!(Unsupported("grain, shift and offset are not understood; list the CPUs")),
    }
    options.apply("bind-to", unit)
}

fn divide(options: &mut Options, domain: PinDomain) {
    if options.claim("bind-to") {
        options.binding.domain = Some(domain);
    }
}

fn mask(text: &str) -> Result<Cpus> {
    let digits: Option<Vec<_>> = text.trim().trim_start_matches("0x").chars().rev().map(|it| it.to_digit(16)).collect();
    let bits = digits.into_iter().flatten().flat_map(|digit| (0..4).map(move |bit| digit >> bit & 1));
    let cpus: Cpus = bits.enumerate().filter(|&(_, bit)| bit == 1).map(|(cpu, _)| cpu).collect();
    ensure!(cpus.last().is_some_and(|&last| last < CpuSet::MAX_CPU), "expected a mask of CPUs, found {text:?}");
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_are_read_from_their_last_digit() {
        assert_eq!(mask("0x1a0").unwrap(), [5, 7, 8].into());
        assert!(mask("0").is_err() && mask("fg").is_err());
    }
}
