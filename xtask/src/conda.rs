//! Programs from conda-forge, kept in the user's cache.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::run;

/// Returns the environment of this name, which is made of these packages unless it is there.
pub fn provide(name: &str, packages: &str) -> Result<PathBuf> {
    let root = env::home_dir().context("there is no home directory")?.join(".cache/ferry").join(name);
    let complete = root.join("complete");
    if !complete.exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]).arg(&root);
        run(micromamba.args(packages.split(' '))).with_context(|| format!("{packages} is installed by micromamba"))?;
        std::fs::write(complete, packages)?;
    }
    Ok(root)
}
