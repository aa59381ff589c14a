//! The words in the values of options.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, bail};

/// An error for what another launcher does and Ferry does not, as opposed to a mistake. It holds the reason.
#[derive(Debug, thiserror::Error)]
#[error("not supported: {0}")]
pub struct Unsupported(pub &'static str);

/// The one of these words, which spaces separate, that was typed in any case and perhaps cut short.
pub fn keyword<'a>(typed: &str, words: &'a str) -> Result<&'a str> {
    let lower = typed.to_lowercase();
    let begun: Vec<_> = words.split(' ').filter(|word| word.starts_with(&lower)).collect();
    match (begun.iter().find(|word| **word == lower), &begun[..]) {
        (Some(word), _) | (None, [word]) => Ok(word),
        _ => bail!("{typed:?} is not one of {}", words.replace(' ', ", ")),
    }
}

/// Whether the text starts with one of these words, which spaces separate.
pub fn starts_with_any(text: impl AsRef<OsStr>, starts: &str) -> bool {
    starts.split_whitespace().any(|start| text.as_ref().as_encoded_bytes().starts_with(start.as_bytes()))
}

/// What comes before the first separator and after it, which may be nothing.
pub fn halves(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

/// The one of these names that a mistyped name was most likely meant to be.
pub fn near_miss<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = names.map(|name| (strsim::osa_distance(typed, name), name));
    distances.filter(|&(distance, name)| distance <= (name.len() / 5).min(2)).min().map(|(_, name)| name)
}

/// A flag with a path or other text attached.
pub fn joined(start: &str, end: impl Into<OsString>) -> OsString {
    OsString::from_iter([start.into(), end.into()])
}

/// A user's text, unable to steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
