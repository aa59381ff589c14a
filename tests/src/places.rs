//! The lines of test programs that reports must name.

use std::fs;

use crate::repository;

/// Such as `hangs.c:15`, for the line of a file in `programs` that ends in a comment with this mark.
#[track_caller]
pub fn marked(file: &str, mark: &str) -> String {
    let source = fs::read_to_string(repository().join("tests/programs").join(file)).unwrap();
    let has_mark = |line: &str| {
        line.contains(&format!("/* {mark} */"))
            || ["//", "!", "#"].iter().any(|it| line.ends_with(&format!("{it} {mark}")))
    };
    let line = source.lines().position(has_mark).unwrap_or_else(|| panic!("{file} has no mark {mark}"));
    format!("{}:{}", file.rsplit('/').next().unwrap(), line + 1)
}
