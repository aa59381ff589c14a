//! Where Ferry is installed. It is found afresh each time, so that a prefix can be moved.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct Prefix(pub PathBuf);

impl Prefix {
    pub fn of_this_program() -> Result<Self> {
        let program = env::current_exe().context("cannot tell where Ferry is installed")?;
        Ok(Self(program.ancestors().nth(2).context("Ferry's commands must be in a bin directory")?.into()))
    }

    pub fn ferry(&self) -> PathBuf {
        self.0.join("bin/ferry")
    }

    pub fn include(&self) -> PathBuf {
        self.0.join("include")
    }

    pub fn lib(&self) -> PathBuf {
        self.0.join("lib")
    }
}
