//! Where Ferry is installed. It is found afresh each time, so that a prefix can be moved.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn install_prefix() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot tell where Ferry is installed")?;
    Ok(program.ancestors().nth(2).context("Ferry's commands must be in a bin directory")?.into())
}
