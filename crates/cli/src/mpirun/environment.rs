//! The flags that change the ranks' variables.

use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};

use super::Options;
use super::values::{Values, name_and_value};

/// Reads `NAME=VALUE`, `NAME` or `START*`.
pub fn export(options: &mut Options, word: &OsStr) -> Result<()> {
    let mut parts = name_and_value(word);
    let name = parts.next().filter(|name| !name.is_empty()).context("the variable has no name")?;
    match parts.next() {
        Some(value) => scope(options).push((name.into(), value.into())),
        None => scope(options).extend(matching(&name.to_string_lossy())),
    }
    Ok(())
}

/// The name is followed by the list's separator in brackets, as in `PATH[:]`.
pub fn add_item(options: &mut Options, values: &Values, is_first: bool) -> Result<()> {
    let text = values.text();
    let parts = text.strip_suffix(']').and_then(|text| text.split_once('[')).filter(|(name, _)| !name.is_empty());
    let (name, separator) =
        parts.with_context(|| format!("expected a name and a separator, as in PATH[:], found {text:?}"))?;
    let mut items = Vec::from_iter(value_for(options, &options.next.app.environment, name));
    items.insert(if is_first { 0 } else { items.len() }, values.0[1].clone());
    scope(options).push((name.into(), items.join(OsStr::new(separator))));
    Ok(())
}

pub fn withhold(options: &mut Options, names: &str) {
    for name in names.split(',') {
        options.withheld.push(name.into());
        options.withheld.extend(matching(name).map(|(name, _)| name));
    }
}

pub fn pass_only(options: &mut Options, names: &str) {
    options.named_variables.extend(names.split(',').map(Into::into));
    options.passes_only_named = true;
}

pub fn pass_all(options: &mut Options) {
    options.claim("genvnone");
    options.passes_only_named = false;
}

/// What a variable would be for a program with these variables of its own. An empty one counts as not set.
pub fn value_for(options: &Options, own: &[(OsString, OsString)], name: &str) -> Option<OsString> {
    let given = options.environment.iter().chain(own).rfind(|(given, _)| given == name);
    given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
}

/// Before the first program a variable is for all of them; later it is for the one that it precedes.
fn scope(options: &mut Options) -> &mut Vec<(OsString, OsString)> {
    if options.programs.is_empty() { &mut options.environment } else { &mut options.next.app.environment }
}

/// Our variables of this name, which may end in `*`.
fn matching(pattern: &str) -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(move |(name, _)| match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    })
}
