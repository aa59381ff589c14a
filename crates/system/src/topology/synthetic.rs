//! Pretended hosts, described as hwloc describes its synthetic ones: `package:2 numa:2 l3:2 core:4 pu:2`.

use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use super::{Cpus, ObjectType, parse_list};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Synthetic {
    /// Each type of object that was named, and how many of them the host has.
    levels: Vec<(ObjectType, usize)>,
    /// The CPUs' numbers, in topological order.
    numbers: Vec<usize>,
    pub allowed: Cpus,
    /// Jobs whose descriptions start with the same `id=N` share the host. Any other job has it to itself.
    pub id: Option<u32>,
}

impl Synthetic {
    pub fn parse(description: &str, cpu_list: &str) -> Result<Self, String> {
        let description = description.to_lowercase();
        let with_id = description.strip_prefix("id=").and_then(|rest| rest.split_once([' ', ',']));
        let id = with_id.map(|(id, _)| id.parse().map_err(|_| format!("the id {id:?} is not a number"))).transpose()?;
        let description = with_id.map_or(&*description, |(_, rest)| rest);
        let with_indexes = description.strip_suffix(')').and_then(|text| text.split_once("(indexes="));
        let (levels, indexes) = with_indexes.unwrap_or((description, ""));
        let levels = parse_levels(levels)?;
        let count = levels.last().map_or(1, |&(_, count)| count);
        let named = |name| {
            let kind = object_type(name)?;
            levels.iter().find(|level| level.0 == kind).map(|level| level.1).ok_or(format!("it has no {name}"))
        };
        let interleaved = indexes.split_terminator(':').map(named).collect::<Result<_, _>>()?;
        let allowed = if cpu_list.is_empty() { Some((0..count).collect()) } else { parse_list(cpu_list) };
        let allowed = allowed.filter(|cpus| cpus.iter().all(|&cpu| cpu < count));
        let allowed = allowed.ok_or_else(|| format!("{cpu_list:?} is not a list of its {count} CPUs"))?;
        Ok(Self { levels, numbers: number(count, interleaved), allowed: allowed.into_iter().collect(), id })
    }

    /// A host that names no package or NUMA node has one, and each CPU is a core unless cores are named.
    pub fn siblings(&self, kind: ObjectType, cpu: usize) -> Option<Cpus> {
        let objects = match (self.levels.iter().find(|level| level.0 == kind), kind) {
            (Some(&(_, objects)), _) => objects,
            (None, ObjectType::Thread | ObjectType::Core) => self.numbers.len(),
            (None, ObjectType::Cache(_)) => return None,
            (None, _) => 1,
        };
        let object = self.numbers.chunks(self.numbers.len() / objects).find(|object| object.contains(&cpu))?;
        Some(object.iter().copied().collect())
    }
}

fn parse_levels(text: &str) -> Result<Vec<(ObjectType, usize)>, String> {
    let (mut levels, mut count) = (Vec::new(), 1_usize);
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        let level = word.split_once(':').and_then(|(name, each)| Some((name, each.parse().ok().filter(|&n| n > 0)?)));
        let (name, each) = level.ok_or_else(|| format!("expected a type and a count, as in core:4, found {word:?}"))?;
        let kind = object_type(name)?;
        let is_too_late = |&(above, _): &(ObjectType, usize)| match above {
            ObjectType::Thread => true,
            ObjectType::Core => !matches!(kind, ObjectType::Thread | ObjectType::Cache(1 | 2)),
            _ => above == kind,
        };
        if levels.iter().any(is_too_late) {
            return Err(format!("{name} is out of place; name each type once, from the largest down"));
        }
        count = count.saturating_mul(each);
        levels.push((kind, count));
    }
    if count > CpuSet::MAX_CPU {
        return Err(format!("it has more than {} CPUs", CpuSet::MAX_CPU));
    }
    Ok(levels)
}

fn object_type(name: &str) -> Result<ObjectType, String> {
    Ok(match name {
        "package" | "pack" | "socket" => ObjectType::Package,
        "numa" | "numanode" | "node" => ObjectType::Numa,
        "l3" | "l3cache" => ObjectType::Cache(3),
        "l2" | "l2cache" => ObjectType::Cache(2),
        "l1" | "l1cache" => ObjectType::Cache(1),
        "core" => ObjectType::Core,
        "pu" => ObjectType::Thread,
        _ => return Err(format!("{name:?} is not one of package, numa, l3, l2, l1, core and pu")),
    })
}

/// Numbers CPUs so that consecutive numbers go round the objects of the first level, then round those of the second,
/// and so on. A level is given by its count of objects.
fn number(cpus: usize, mut levels: Vec<usize>) -> Vec<usize> {
    if !levels.contains(&cpus) {
        levels.push(cpus);
    }
    // An object's place within the nearest listed level above it.
    let digit = |position: usize, objects: usize| {
        let above = levels.iter().copied().filter(|&other| other < objects).max().unwrap_or(1);
        position / (cpus / objects) % (objects / above)
    };
    let mut positions = Vec::from_iter(0..cpus);
    positions.sort_by_cached_key(|&position| Vec::from_iter(levels.iter().rev().map(|&level| digit(position, level))));
    let mut numbers = vec![0; cpus];
    positions.into_iter().enumerate().for_each(|(number, position)| numbers[position] = number);
    numbers
}
