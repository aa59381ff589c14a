//! Finds what a command may go on to run, when it is a tool, a shell, a script or Python.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::environment::Environment;
use crate::linkage::Linkage;
use crate::words::starts_with_any;

/// How much of a command, and of each script in it, is searched.
const MOST_ARGUMENTS: usize = 256;
const SCRIPT_BYTES: u64 = 16 << 10;
/// What ends a word of a shell's command.
const SEPARATORS: &[u8] = b" \t\r\n;&|()<>\"'`=";

/// A command that is about to be run.
pub struct CommandLine<'a> {
    pub program: &'a Path,
    pub arguments: &'a [OsString],
    pub directory: &'a Path,
}

pub struct Wrapped {
    /// Those that the command or its scripts name.
    pub files: Vec<PathBuf>,
    /// If they mention mpi4py: its extension modules, for each Python among the files.
    pub mpi4py_modules: Vec<PathBuf>,
    /// Whether mpi4py may then find an MPI by another way than the loader's search path.
    pub python_has_own_mpi: bool,
}

impl Wrapped {
    pub fn search(command: &CommandLine, own_prefix: &Path, environment: &Environment) -> Self {
        let (words, here) = (words_of(command), PathBuf::new());
        let places = || [here.clone()].into_iter().chain(environment.paths("PATH"));
        let find = |word| places().map(|place| command.directory.join(place).join(word)).find(|path| path.is_file());
        let files = Vec::from_iter(BTreeSet::from_iter(words.iter().filter_map(find)));

        let uses_mpi4py = words.iter().any(|word| starts_with_any(word, "mpi4py"));
        let is_python = |path: &&PathBuf| path.file_name().is_some_and(|name| starts_with_any(name, "python"));
        let pythons = || files.iter().filter(|_| uses_mpi4py).filter(is_python);
        let prefixes = || pythons().filter_map(|python| python.ancestors().nth(2));

        let versions = prefixes().flat_map(|prefix| entries(&prefix.join("lib"), "python3"));
        let sites = versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)));
        let sites = sites.chain(environment.paths("PYTHONPATH").filter(|_| uses_mpi4py));
        let mpi4py_modules = sites.flat_map(|site| entries(&site.join("mpi4py"), "MPI.")).collect();

        let has_mpi = |prefix: &Path| prefix != own_prefix && !entries(&prefix.join("lib"), "libmpi.so").is_empty();
        let python_has_own_mpi = prefixes().any(has_mpi)
            || pythons().any(|python| Linkage::of(python).is_some_and(|linkage| linkage.has_rpath))
            || (uses_mpi4py && environment.has("MPI4PY_LIBMPI"));
        Self { files, mpi4py_modules, python_has_own_mpi }
    }
}

/// The words of a command that may name a program, and those of the scripts among them.
fn words_of(command: &CommandLine) -> BTreeSet<OsString> {
    let split = |text: &[u8]| {
        let words = text.split(|byte| SEPARATORS.contains(byte)).filter(|word| !word.is_empty() && word[0] != b'-');
        Vec::from_iter(words.map(|word| OsStr::from_bytes(word).to_owned()))
    };
    let arguments = command.arguments.iter().take(MOST_ARGUMENTS).cloned();
    let given = Vec::from_iter([command.program.into()].into_iter().chain(arguments));
    let scripts = given.iter().filter_map(|word| script_text(&command.directory.join(word)));
    // To look each word of a script up in `PATH` would take too long.
    let is_telling = |word: &OsString| word.as_bytes().contains(&b'/') || starts_with_any(word, "python mpi4py");
    let in_scripts = Vec::from_iter(scripts.flat_map(|text| split(&text)).filter(is_telling));
    given.iter().flat_map(|word| split(word.as_bytes())).chain(given.clone()).chain(in_scripts).collect()
}

/// The start of a script. Any other file may be the job's data.
fn script_text(path: &Path) -> Option<Vec<u8>> {
    let has_suffix = path.extension().is_some_and(|suffix| suffix == "py" || suffix == "sh");
    if !path.is_file() || !(has_suffix || access(path, Access::EXEC_OK).is_ok()) {
        return None;
    }
    let mut text = Vec::new();
    File::open(path).ok()?.take(SCRIPT_BYTES).read_to_end(&mut text).ok()?;
    (!text.starts_with(b"\x7fELF")).then_some(text)
}

fn entries(directory: &Path, start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    all.filter(|entry| starts_with_any(entry.file_name(), start)).map(|entry| entry.path()).collect()
}
