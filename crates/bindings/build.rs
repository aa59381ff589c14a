//! Generates the entry points from the API table and the functions in `src/calls`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use ferry_api::Api;
use ferry_api::generate::bodies::{self, Glue};
use ferry_api::generate::values;
use syn::{FnArg, Item, ItemFn, Pat, PatType, Visibility};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/calls");
    let api = Api::load();
    let mut glue = Vec::new();
    for file in fs::read_dir("src/calls")? {
        glue.extend(signatures(&file?.path())?);
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let optimised = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    fs::write(out.join("entries.rs"), bodies::module(&api, &glue, optimised))?;
    fs::write(out.join("constants.rs"), values::constants(&api))?;
    fs::write(out.join("tables.rs"), values::tables(&api))
}

/// The functions that a file declares `pub`.
fn signatures(path: &Path) -> io::Result<Vec<Glue>> {
    let module = path.file_stem().unwrap_or_default().to_string_lossy();
    let file = syn::parse_file(&fs::read_to_string(path)?);
    let file = file.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    let glue = file.items.iter().filter_map(|item| match item {
        Item::Fn(ItemFn { vis: Visibility::Public(_), sig, .. }) => {
            let params = sig.inputs.iter().filter_map(parameter).collect();
            Some(Glue { module: module.to_string(), name: sig.ident.to_string(), params })
        }
        _ => None,
    });
    Ok(glue.collect())
}

fn parameter(argument: &FnArg) -> Option<String> {
    let FnArg::Typed(PatType { pat, .. }) = argument else { return None };
    let Pat::Ident(name) = &**pat else { return None };
    Some(name.ident.to_string())
}
