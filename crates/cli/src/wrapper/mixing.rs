//! Refuses to link a library that was built for another ABI, whose handles would mean nothing to the program.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};
use ferry_abi::{Abi, MpiLibrary};

use super::target::ABI_VARIABLE;
use crate::linkage::Linkage;

/// Libraries that are in many a command, and are not worth asking the compiler for its directories.
const PLAIN_LIBRARIES: [&str; 6] = ["m", "dl", "pthread", "rt", "stdc++", "gfortran"];

pub fn check(abi: Abi, compiler: &[OsString], arguments: &[OsString]) -> Result<()> {
    for path in shared_libraries(compiler, arguments) {
        let Some(linkage) = Linkage::of(&path) else { continue };
        let itself = linkage.soname.as_deref().and_then(|name| Some((name, MpiLibrary::named(name)?)));
        match itself.into_iter().chain(linkage.mpi_libraries()).find(|&(_, library)| library != MpiLibrary::Of(abi)) {
            None => {}
            Some((_, MpiLibrary::Of(other))) => bail!(
                "{} was built for {}, and this program is being built for {}\n  \
                 set {ABI_VARIABLE}={} and compile all of the program again",
                path.display(),
                other.title(),
                abi.title(),
                other.name()
            ),
            Some((name, MpiLibrary::Foreign)) => bail!(
                "{} needs {name}, an MPI library that Ferry cannot stand in for; build it with Ferry's wrappers",
                path.display()
            ),
        }
    }
    Ok(())
}

/// The files that the linker will take for the libraries among the arguments.
fn shared_libraries(compiler: &[OsString], arguments: &[OsString]) -> Vec<PathBuf> {
    let (mut files, mut names, mut directories) = (Vec::new(), Vec::new(), Vec::new());
    let mut words = arguments.iter().filter_map(|argument| argument.to_str());
    while let Some(word) = words.next() {
        match word.split_at_checked(2) {
            Some((flag @ ("-l" | "-L" | "-o"), joined)) => {
                match (flag, Some(joined).filter(|it| !it.is_empty()).or_else(|| words.next())) {
                    ("-l", name) => names.extend(name.filter(|name| !PLAIN_LIBRARIES.contains(name))),
                    ("-L", directory) => directories.extend(directory.map(PathBuf::from)),
                    _ => {}
                }
            }
            _ if !word.starts_with('-') && word.contains(".so") => files.push(word.into()),
            _ => {}
        }
    }
    if !names.is_empty() {
        directories.extend(search_path(compiler));
    }
    let find = |name: &str| {
        let files =
            name.strip_prefix(':').map_or(vec![format!("lib{name}.so"), format!("lib{name}.a")], |it| vec![it.into()]);
        directories
            .iter()
            .flat_map(|directory| files.iter().map(|file| directory.join(file)))
            .find(|path| path.exists())
    };
    files.into_iter().chain(names.into_iter().filter_map(find)).collect()
}

/// Empty if the compiler does not say. `MPI_Init` then finds what is missed here.
fn search_path(compiler: &[OsString]) -> Vec<PathBuf> {
    let asked = Command::new(&compiler[0]).args(&compiler[1..]).arg("-print-search-dirs").env("LC_ALL", "C").output();
    let answer = asked.map(|output| output.stdout).unwrap_or_default();
    let answer = String::from_utf8_lossy(&answer);
    answer.lines().filter_map(|line| line.strip_prefix("libraries: =")).flat_map(env::split_paths).collect()
}
