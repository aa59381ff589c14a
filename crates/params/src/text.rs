//! The small text files that people write by hand: parameter, host, rank and app files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LIMIT_MIB: u64 = 64;

/// The lines that say something, each with its number, and without comments or surrounding space.
pub fn read_lines(path: &Path) -> io::Result<Vec<(usize, String)>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > LIMIT_MIB << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {LIMIT_MIB} MiB")));
    }
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let lines =
        text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(|line| without_comment(line).trim().to_owned());
    Ok((1..).zip(lines).filter(|(_, line)| !line.is_empty()).collect())
}

/// A comment runs from a `#` that starts a word outside quotes.
fn without_comment(line: &str) -> &str {
    let (mut quote, mut previous) = (None, ' ');
    for (at, character) in line.char_indices() {
        match (quote, character) {
            (None, '#') if previous.is_whitespace() => return &line[..at],
            (None, '"' | '\'') => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        previous = character;
    }
    line
}
