//! Installs Ferry, and builds and runs an example with it as a user would.

use std::process::Command;

use anyhow::Result;

use crate::install::install;
use crate::{run, workspace};

pub fn demo() -> Result<()> {
    install(&workspace().join("target/demo"), false)?;
    for line in [
        "target/demo/bin/mpicc -O2 examples/heat.c -o target/demo/heat -lm",
        "target/demo/bin/mpirun -n 4 target/demo/heat",
    ] {
        println!("$ {line}");
        run(Command::new("sh").args(["-c", line]).current_dir(workspace()))?;
    }
    Ok(())
}
