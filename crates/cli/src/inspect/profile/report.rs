//! `ferry report`: what a profile comes to.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::findings::findings;
use super::format::JobProfile;
use super::page::HtmlPage;
use super::tables::{Table, headlines, tables};
use crate::words::printable;

const ROWS_PRINTED: usize = 8;

pub fn write_report(profile: &Path, output: Option<PathBuf>) -> Result<ExitCode> {
    let job = JobProfile::read(profile).with_context(|| format!("cannot read {}", profile.display()))?;
    let path = output.unwrap_or_else(|| profile.with_extension("html"));
    let is_input = fs::canonicalize(&path).is_ok_and(|page| fs::canonicalize(profile).is_ok_and(|it| it == page));
    ensure!(!is_input, "the page would replace the profile {}; name another with --output", path.display());

    let title = profile.file_name().unwrap_or_default().to_string_lossy();
    let page = HtmlPage { title: &title, job: &job }.to_string();
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;

    let mut out = Vec::new();
    for finding in findings(&job) {
        writeln!(out, "* {}", printable(&finding))?;
    }
    writeln!(out)?;
    for (label, value) in headlines(&job) {
        writeln!(out, "{label:24} {}", printable(&value))?;
    }
    tables(&job).try_for_each(|table| write_table(&mut out, table))?;
    writeln!(out, "\nThe page is {}", path.display())?;
    io::stdout().write_all(&out)?;
    Ok(ExitCode::SUCCESS)
}

fn write_table(out: &mut Vec<u8>, Table { title, columns, rows }: Table) -> io::Result<()> {
    let heading = Vec::from_iter(columns.iter().map(|&name| name.to_owned()));
    let rows = Vec::from_iter([&heading].into_iter().chain(rows.iter().take(ROWS_PRINTED)));
    // A formatter refuses a greater width.
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(u16::MAX.into());
    writeln!(out, "\n{title}")?;
    for row in &rows {
        let cell = |(column, text): (usize, &String)| match (printable(text), width(column)) {
            (text, width) if column == 0 || columns[column] == "Place" => format!("  {text:width$}"),
            (text, width) => format!("  {text:>width$}"),
        };
        writeln!(out, "{}", String::from_iter(row.iter().enumerate().map(cell)).trim_end())?;
    }
    Ok(())
}
