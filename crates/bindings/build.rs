//! Generates the entry points from the API table and the signatures in `src/calls`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ferry_api::Api;
use ferry_api::generate::entries::{self, Glue};
use ferry_api::generate::values;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/calls");
    let api = Api::load();
    let mut glue = Vec::new();
    for file in fs::read_dir("src/calls")? {
        glue.extend(signatures(&file?.path())?);
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let optimised = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    fs::write(out.join("entries.rs"), entries::module(&api, &glue, optimised))?;
    fs::write(out.join("constants.rs"), values::constants(&api))?;
    fs::write(out.join("tables.rs"), values::tables(&api))
}

/// The functions that a file declares `pub`, at the start of a line as rustfmt leaves them.
fn signatures(path: &Path) -> io::Result<Vec<Glue>> {
    let module = path.file_stem().unwrap_or_default().to_string_lossy();
    let signature = |text: &str| {
        let (name, rest) = text.split_once('(')?;
        let params = parameters(rest).into_iter().filter_map(|param| param.split_once(':'));
        let params = params.map(|(name, ty)| (name.trim().trim_start_matches("mut ").into(), ty.trim().into()));
        Some(Glue { module: module.to_string(), name: name.into(), params: params.collect() })
    };
    Ok(fs::read_to_string(path)?.split("\npub fn ").skip(1).filter_map(signature).collect())
}

/// Splits what follows an opening parenthesis at its own commas, up to the closing one.
fn parameters(text: &str) -> Vec<&str> {
    let (mut parameters, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            ',' | ')' if depth == 0 => {
                parameters.push(&text[start..at]);
                start = at + 1;
                if letter == ')' {
                    break;
                }
            }
            '(' | '<' | '[' => depth += 1,
            ')' | '>' | ']' => depth -= 1,
            _ => {}
        }
    }
    parameters
}
