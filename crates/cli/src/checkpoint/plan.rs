//! The checkpoints that `mpirun` takes by itself.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CheckpointPlan {
    pub directory: Option<PathBuf>,
    /// From the end of one checkpoint to the start of the next.
    pub interval: Option<Duration>,
    pub signal: Option<i32>,
    pub stops_on_signal: bool,
}

impl CheckpointPlan {
    pub fn set_interval(&mut self, text: &str) -> Result<()> {
        let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0)];
        let with_unit = units.into_iter().find_map(|(letter, seconds)| Some((text.strip_suffix(letter)?, seconds)));
        let (number, unit) = with_unit.unwrap_or((text, 1.0));
        let seconds = number.parse::<f64>().ok().map(|number| number * unit).filter(|&it| it > 0.0 && it < 1e9);
        let seconds = seconds.with_context(|| format!("expected a time such as 90s, 30m or 1.5h, found {text:?}"))?;
        self.interval = Some(Duration::from_secs_f64(seconds));
        Ok(())
    }

    /// A signal that ends a job still does so, after the checkpoint.
    pub fn set_signal(&mut self, text: &str) -> Result<()> {
        let upper = text.to_uppercase();
        let name = upper.strip_suffix(":STOP").unwrap_or(&upper);
        let signal = match name.strip_prefix("SIG").unwrap_or(name) {
            "USR1" => SIGUSR1,
            "USR2" => SIGUSR2,
            "TERM" => SIGTERM,
            "INT" => SIGINT,
            "HUP" => SIGHUP,
            _ => bail!("expected USR1, USR2, TERM, INT or HUP, perhaps followed by :stop, found {text:?}"),
        };
        (self.signal, self.stops_on_signal) = (Some(signal), name != upper || !matches!(signal, SIGUSR1 | SIGUSR2));
        Ok(())
    }

    pub fn next_due(&self) -> Option<Instant> {
        Some(Instant::now() + self.interval?)
    }

    pub fn check(&self) -> Result<()> {
        let has_occasion = self.interval.is_some() || self.signal.is_some();
        match self.directory {
            Some(_) => ensure!(has_occasion, "--checkpoint-dir needs --checkpoint-every or --checkpoint-signal"),
            None => ensure!(!has_occasion, "--checkpoint-every and --checkpoint-signal need --checkpoint-dir"),
        }
        Ok(())
    }
}
