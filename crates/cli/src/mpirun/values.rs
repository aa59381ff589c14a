//! The values that follow a flag, and the plain things that they can stand for.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_params::Value;
use rustix::fs::{Access, access};

use super::host_list::{COUNT_LIMIT, count};
use crate::words::{Unsupported, keyword};

pub struct Values(pub Vec<OsString>);

impl Values {
    /// Empty if the value was left out.
    pub fn text(&self) -> Cow<'_, str> {
        self.0.first().map(|value| value.to_string_lossy()).unwrap_or_default()
    }

    pub fn count(&self) -> Result<u32> {
        count(&self.text())
    }

    pub fn path(&self) -> PathBuf {
        self.0[0].clone().into()
    }

    pub fn variable(&self) -> Result<(OsString, OsString)> {
        ensure!(!self.0[0].is_empty() && !self.text().contains('='), "{:?} is not a variable's name", self.0[0]);
        Ok((self.0[0].clone(), self.0[1].clone()))
    }

    pub fn rank(&self) -> Result<u32> {
        self.text().parse().ok().with_context(|| format!("expected a rank, found {:?}", self.text()))
    }

    pub fn reader(&self) -> Result<Option<u32>> {
        match &*self.text() {
            "none" => Ok(None),
            several if several == "all" || several.contains([',', '-']) => {
                bail!(Unsupported("one rank reads standard input; give each a file, as in sh -c './a.out <input'"))
            }
            _ => self.rank().map(Some),
        }
    }

    pub fn universe_size(&self) -> Result<Option<u32>> {
        if keyword(&self.text(), "system infinite").is_ok() { Ok(None) } else { self.count().map(Some) }
    }

    /// Zero, or less, is no limit.
    pub fn width(&self) -> Result<u32> {
        if self.text().parse().is_ok_and(|width: i32| width <= 0) { Ok(COUNT_LIMIT) } else { self.count() }
    }

    /// Hydra's `-profile` and Intel MPI's `-trace` take no file, and the program after them must not be overwritten.
    pub fn file_to_write(&self) -> Result<Cow<'_, str>> {
        let text = self.text();
        let is_program = self.path().is_file() && access(self.path(), Access::EXEC_OK).is_ok();
        let is_misread = text.starts_with('-') || (is_program && !text.ends_with(".json"));
        ensure!(!is_misread, "unlike Hydra's or Intel MPI's, it needs a file to write, not {text:?}");
        Ok(text)
    }
}

/// Reads `[[[DAYS:]HOURS:]MINUTES:]SECONDS`. Zero, or less, is no limit.
pub fn time_limit(text: &str) -> Result<Option<Duration>> {
    let mut units = [1.0, 60.0, 3600.0, 86400.0].into_iter();
    let seconds: Option<f64> =
        text.trim().rsplit(':').map(|part| Some(part.parse::<f64>().ok()? * units.next()?)).sum();
    let seconds = seconds.filter(|&seconds| seconds < 1e9);
    let seconds = seconds.with_context(|| format!("expected a number of seconds, found {text:?}"))?;
    Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds)))
}

/// Intel MPI also has `enable` and `disable`, and Open MPI any number.
pub fn switch(text: &str) -> Result<bool> {
    let other = || match text.to_lowercase().as_str() {
        "enable" => Some(true),
        "disable" => Some(false),
        number => number.parse().ok().map(|number: i64| number != 0),
    };
    <bool as Value>::parse(text).or_else(other).with_context(|| format!("expected true or false, found {text:?}"))
}

/// The parts of `NAME[=VALUE]`.
pub fn name_and_value(word: &OsStr) -> impl Iterator<Item = &OsStr> {
    word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes)
}
