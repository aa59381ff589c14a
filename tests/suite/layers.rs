//! The layers that `docs/architecture.md` draws: a crate or a module uses only those below it.

use std::fs;
use std::path::{Path, PathBuf};

use ferry_tests::repository;
use proc_macro2::{TokenStream, TokenTree};

/// Each crate, with all that it may depend on.
const CRATES: &[(&str, &str)] = &[
    ("abi", ""),
    ("api", "abi"),
    ("audit", "abi"),
    ("derive", ""),
    ("error", ""),
    ("fuzz", ""),
    ("heap", ""),
    ("params", ""),
    ("system", ""),
    ("boot", "params system"),
    ("transport", "params system"),
    ("gpu", "error system"),
    ("datatype", "error gpu params system"),
    ("engine", "datatype error params system transport"),
    ("core", "boot datatype engine error params system transport"),
    ("bindings", "abi api boot core params"),
    ("ferry", "boot core derive params"),
    ("cli", "abi api boot params system transport"),
];

/// The types that the core's root exports, with their modules.
const CORE_TYPES: &[(&str, &str)] = &[("Comm", "comm"), ("Process", "process"), ("Runtime", "runtime")];

#[test]
fn crates_depend_only_on_those_below() {
    for folder in fs::read_dir(repository().join("crates")).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, allowed) = CRATES.iter().find(|(name, _)| folder.ends_with(name)).expect("every crate has a layer");
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let for_the_product = manifest.split("\n[").filter(|table| !table.starts_with("dev-dependencies"));
        for line in for_the_product.flat_map(str::lines).filter_map(|line| line.strip_prefix("ferry-")) {
            let used = line.split(['.', ' ']).next().unwrap();
            assert!(allowed.split(' ').any(|it| it == used), "{name} must not depend on {used}");
        }
    }
}

#[test]
fn modules_use_only_those_declared_before_them() {
    let mut upward = Vec::new();
    for root in ["crates/core/src/lib.rs", "crates/cli/src/main.rs"].map(|root| repository().join(root)) {
        let modules = modules_of(&root);
        assert!(modules.len() > 5, "{root:?} declares its modules");
        for (layer, module) in modules.iter().enumerate() {
            for file in files_of(&root.with_file_name(module)) {
                let used = imports(fs::read_to_string(&file).unwrap().parse().unwrap());
                let used = used.iter().map(|name| CORE_TYPES.iter().find(|it| it.0 == name).map_or(&**name, |it| it.1));
                let above = used.filter(|name| modules[layer + 1..].iter().any(|module| module == name));
                upward.extend(above.map(|name| format!("{} uses {name}", file.display())));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_cores_types_get_their_methods_in_their_own_modules() {
    let source = repository().join("crates/core/src");
    for file in files_of(&source) {
        let text = fs::read_to_string(&file).unwrap();
        for (name, module) in CORE_TYPES.iter().filter(|(name, _)| text.contains(&format!("impl {name} {{"))) {
            assert!(file.starts_with(source.join(module)), "{file:?} adds methods to {name}");
        }
    }
}

#[test]
fn every_form_of_import_is_seen() {
    let source = "use crate::{a::{x, y}, b}; fn f() { crate::c::z(super::super::d::w) } // crate::e";
    assert_eq!(imports(source.parse().unwrap()), ["a", "b", "c", "d"]);
}

fn modules_of(root: &Path) -> Vec<String> {
    let text = fs::read_to_string(root).unwrap();
    let declared = |line: &str| Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.into());
    text.lines().filter_map(declared).collect()
}

/// A module is a file, a folder, or both.
fn files_of(module: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(module).into_iter().flatten().map(|entry| entry.unwrap().path());
    let below = entries.flat_map(|path| if path.is_dir() { files_of(&path) } else { vec![path] });
    let all = below.chain([module.with_extension("rs")]);
    all.filter(|file| file.is_file() && file.extension().is_some_and(|it| it == "rs")).collect()
}

/// The first segment of each path that starts at the crate's root, or climbs two modules and so may have reached it.
fn imports(tokens: TokenStream) -> Vec<String> {
    let tokens = Vec::from_iter(tokens);
    let is = |index: usize, text: &str| tokens.get(index).is_some_and(|token| token.to_string() == text);
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => found.extend(imports(group.stream())),
            TokenTree::Ident(word) if word == "crate" || word == "super" && index >= 3 && is(index - 3, "super") => {
                found.extend(tokens.get(index + 3).filter(|_| is(index + 1, ":")).into_iter().flat_map(first_segments))
            }
            _ => {}
        }
    }
    found
}

fn first_segments(tree: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = tree else { return vec![tree.to_string()] };
    let tokens = Vec::from_iter(list.stream());
    let paths = tokens.split(|token| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ','));
    paths.filter_map(|path| Some(path.first()?.to_string())).collect()
}
