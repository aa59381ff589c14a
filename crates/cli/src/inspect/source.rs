//! From addresses in a program to its source lines, by way of binutils' `addr2line`.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use ferry_boot::inspection::{CodeAddress, Position};

use crate::words::halves;

const MOST_PLACES: usize = 3;

#[derive(Default)]
pub struct Sources(HashMap<CodeAddress, Vec<String>>);

impl Sources {
    /// Such as `at halo.c:24 in exchange, from main.c:138 in main`.
    pub fn describe(&mut self, stack: &[CodeAddress]) -> Option<String> {
        let mut places = Vec::new();
        for address in stack {
            places.extend_from_slice(self.0.entry(address.clone()).or_insert_with(|| look_up(address)));
        }
        let to_main = places.iter().position(|place| place.ends_with(" in main")).map_or(usize::MAX, |at| at + 1);
        places.truncate(to_main.min(MOST_PLACES));
        (!places.is_empty()).then(|| format!("at {}", places.join(", from ")))
    }
}

/// A place for each function that was inlined at the address. Without debugging information, it is an offset.
fn look_up(CodeAddress { file, position }: &CodeAddress) -> Vec<String> {
    let offset = match position {
        Position::Offset(offset) => offset,
        Position::Line(line) => return vec![format!("{}:{line}", file.display())],
    };
    let raw = format!("{}+{offset:#x}", file.file_name().unwrap_or_default().display());
    let mut command = Command::new("addr2line");
    command.args(["--basenames", "--demangle", "--functions", "--inlines", "--exe"]);
    command.arg(file).arg(format!("{offset:x}"));
    let output = command.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let output = String::from_utf8_lossy(&output);
    let lines: Vec<_> = output.lines().collect();
    let place = |[function, line]: &[&str; 2]| {
        let line = line.split(" (discriminator").next().filter(|line| !line.contains('?')).unwrap_or(&raw);
        if *function == "??" { line.into() } else { format!("{line} in {}", halves(function, '(').0) }
    };
    if lines.is_empty() { vec![raw] } else { lines.as_chunks().0.iter().map(place).collect() }
}
