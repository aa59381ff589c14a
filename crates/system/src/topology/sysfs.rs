//! What the kernel says of how CPUs are grouped.

use std::fs::{read_dir, read_to_string};
use std::sync::{Arc, Mutex};

use super::{Cpus, ObjectType, parse_list};
use crate::locked;

/// The objects that have been read. Each is read once, by whichever clone first asks for it.
#[derive(Clone, Debug, Default)]
pub struct Sysfs(Arc<Mutex<Vec<(ObjectType, Cpus)>>>);

impl Sysfs {
    pub fn siblings(&self, kind: ObjectType, cpu: usize) -> Option<Cpus> {
        let mut known = locked(&self.0);
        if let Some((_, object)) = known.iter().find(|(its_kind, object)| *its_kind == kind && object.contains(&cpu)) {
            return Some(object.clone());
        }
        let object = read(kind, cpu)?;
        known.push((kind, object.clone()));
        Some(object)
    }
}

fn read(kind: ObjectType, cpu: usize) -> Option<Cpus> {
    let directory = format!("/sys/devices/system/cpu/cpu{cpu}");
    let file = match kind {
        ObjectType::Thread => return Some([cpu].into()),
        ObjectType::Machine => return None,
        ObjectType::Core => "topology/thread_siblings_list".into(),
        ObjectType::Package => "topology/core_siblings_list".into(),
        // The first level has two entries, for data and for instructions.
        ObjectType::Cache(level) => format!("cache/index{}/shared_cpu_list", if level == 1 { 0 } else { level }),
        ObjectType::Numa => {
            let mut names = read_dir(&directory).ok()?.filter_map(|it| it.ok()?.file_name().into_string().ok());
            names.find(|name| name.starts_with("node"))? + "/cpulist"
        }
    };
    parse_list(&read_to_string(format!("{directory}/{file}")).ok()?).map(Cpus::from_iter)
}
