//! The parts of the manual that come from the code.

use std::fs;

use anyhow::{Context, Result};

use crate::{cargo, workspace};

/// Rewrites the table at the end of the page on parameters.
pub fn docs() -> Result<()> {
    let table = cargo().args(["run", "--quiet", "--package=ferry-cli", "--", "info", "--markdown"]).output()?.stdout;
    let (table, path) = (String::from_utf8(table)?, workspace().join("docs/parameters.md"));
    let (page, heading) = (fs::read_to_string(&path)?, table.lines().next().context("`ferry info` printed nothing")?);
    let (text, _) = page.split_once(heading).context("the page has no table")?;
    Ok(fs::write(&path, text.to_owned() + &table)?)
}
