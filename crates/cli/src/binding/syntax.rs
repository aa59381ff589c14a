//! How users name a host's parts and list its CPUs.

use anyhow::{Context, Result, ensure};
use ferry_system::topology::{ObjectType, parse_list};

use crate::words::{Unsupported, keyword};

pub const OBJECTS: &str = "hwthread core l1cache l2cache l3cache l4cache l5cache numa package socket board machine";
pub const NO_DEVICES: &str = "ranks are not placed by their devices; name the NUMA node's cores with --cpu-set";

/// Turns Hydra's other names, such as `l1dcache`, into ours, and refuses its devices. Any other word stays.
pub fn plain_name(name: &str) -> Result<String> {
    let name = name.to_lowercase();
    let device = name.trim_end_matches(|last: char| last.is_ascii_digit());
    ensure!(!["pci", "gpu", "ib", "en", "eth", "hfi", "hsn"].contains(&device), Unsupported(NO_DEVICES));
    Ok(match name.as_bytes() {
        [b'l', level, b'd' | b'i' | b'u', rest @ ..] if rest == b"cache" => format!("l{}cache", char::from(*level)),
        _ => name,
    })
}

pub fn object_type(name: &str) -> Result<ObjectType> {
    Ok(match keyword(name, OBJECTS)? {
        "hwthread" => ObjectType::Thread,
        "core" => ObjectType::Core,
        "numa" => ObjectType::Numa,
        "package" | "socket" => ObjectType::Package,
        "board" | "machine" => ObjectType::Machine,
        cache => ObjectType::Cache(cache[1..2].parse()?),
    })
}

pub fn cpu_list(text: &str) -> Result<Vec<usize>> {
    parse_list(text).with_context(|| format!("expected a list like 0-3,8, found {text:?}"))
}
