//! `mpicc` and its kin: a compiler, with the flags that find Ferry.

mod mixing;
mod modules;
mod target;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ValueHint};

use self::modules::Modules;
use self::target::{ABI_VARIABLE, Target};
use crate::VERSION;
use crate::prefix::install_prefix;
use crate::words::joined;

pub struct Language {
    name: &'static str,
    wrappers: &'static str,
    compiler: &'static str,
    /// How the variables for the compiler and for its flags end, as in `OMPI_CC` (or `-cc=`) and `OMPI_CFLAGS`.
    keys: [&'static str; 2],
}

const LANGUAGES: &[Language] = &[
    Language { name: "C", wrappers: "mpicc mpicc_abi", compiler: "cc", keys: ["CC", "CFLAGS"] },
    Language { name: "C++", wrappers: "mpicxx mpic++ mpiCC mpicxx_abi", compiler: "c++", keys: ["CXX", "CXXFLAGS"] },
    Language { name: "Fortran", wrappers: "mpifort mpif90 mpif77", compiler: "gfortran", keys: ["FC", "FCFLAGS"] },
];

const USE_RUNPATH: &str = "-Wl,--enable-new-dtags";
const STOPS_BEFORE_LINKING: &[&str] = &["-c", "-E", "-M", "-MM", "-S", "-fsyntax-only"];

/// Open MPI's spellings. MPICH's are understood too.
const QUERIES: &[(&str, &str)] = &[
    ("show", "print the command that would run"),
    ("showme:compile", "print the flags for compiling"),
    ("showme:link", "print the flags for linking"),
    ("showme:command", "print the compiler"),
    ("showme:incdirs", "print the directories of the headers and modules"),
    ("showme:libdirs", "print the directories of the libraries"),
    ("showme:libs", "print the libraries"),
    ("showme:version", "print Ferry's version"),
];

/// The wrappers, for the manual pages and completions.
pub fn definitions() -> impl Iterator<Item = clap::Command> {
    let all =
        LANGUAGES.iter().flat_map(|language| language.wrappers.split(' ').map(move |wrapper| (wrapper, language)));
    let installed = all.filter(|(wrapper, _)| !wrapper.ends_with("_abi"));
    installed.map(|(wrapper, Language { name, compiler, keys: [compiler_key, flags_key], .. })| {
        let passed = Arg::new("ARGUMENTS").help("passed to the compiler").num_args(1..).value_hint(ValueHint::AnyPath);
        clap::Command::new(wrapper)
            .about(format!("Compile and link MPI programs in {name}"))
            .disable_help_flag(true)
            .disable_version_flag(true)
            .args(QUERIES.iter().map(|&(query, help)| Arg::new(query).long(query).help(help).action(ArgAction::SetTrue)))
            .arg(Arg::new("abi").long("abi").value_name("ABI").require_equals(true).help(format!(
                "build for standard, openmpi or mpich, or a release such as openmpi-5.0; also {ABI_VARIABLE}"
            )))
            .arg(passed)
            .after_help(format!(
                "The compiler is {compiler}, or the one that FERRY_{compiler_key} names. FERRY_CPPFLAGS, \
                 FERRY_{flags_key}, FERRY_LDFLAGS and FERRY_LIBS add flags. Each may begin with OMPI_ or MPICH_ instead."
            ))
    })
}

impl Language {
    pub fn of_wrapper(name: &str) -> Option<&'static Self> {
        LANGUAGES.iter().find(|language| language.wrappers.split(' ').any(|wrapper| wrapper == name))
    }

    fn libraries(&self, target: Target) -> impl Iterator<Item = &'static str> {
        let is_fortran = self.name == "Fortran";
        is_fortran.then_some(modules::LIBRARY).into_iter().chain(target.libraries(is_fortran).iter().copied())
    }
}

pub fn main(name: &str, language: &Language, arguments: Vec<OsString>) -> Result<ExitCode> {
    let [compiler_key, flags_key] = language.keys;
    let compiler_flag = format!("-{}=", compiler_key.to_lowercase());
    let (mut query, mut compiler, mut passed) = (None, None, Vec::new());
    let mut abi = env::var(ABI_VARIABLE).ok().filter(|abi| !abi.is_empty() && !name.ends_with("_abi"));
    for argument in arguments {
        let text = argument.to_str().unwrap_or_default();
        if let Some(asked) = as_query(text) {
            query = Some(asked);
        } else if let Some(command) = text.strip_prefix(&compiler_flag) {
            compiler = Some(command.to_owned());
        } else if let Some(chosen) = text.strip_prefix("--abi=").or(text.strip_prefix("-abi=")) {
            abi = Some(chosen.into());
        } else if text == "-mpi-abi" {
            abi = None;
        } else if text == "-lmpi" {
            // Ferry's own follows, and the directories that come before it may have another MPI's.
        } else {
            passed.push(argument);
        }
    }

    let target = Target::parse(abi.as_deref().unwrap_or("standard"))?;
    let [headers, lib] = target.directories(&install_prefix()?);
    let compiler = words(&compiler.or_else(|| setting(compiler_key)).unwrap_or(language.compiler.into()))?;
    let needs_modules =
        language.name == "Fortran" && !matches!(query.as_deref(), Some("showme:version" | "showme:command"));
    let extra_flags = extra(&["CPPFLAGS", flags_key])?;
    let options = [&compiler[1..], &extra_flags, &passed].concat();
    let modules = needs_modules.then(|| Modules::for_compiler(&compiler, &options, target)).transpose()?;
    let module_directory = modules.as_ref().map(|modules| modules.directory.clone());
    let with_modules = |own: PathBuf| [own].into_iter().chain(module_directory.clone());
    let includes: Vec<_> = modules.iter().flat_map(Modules::headers).chain(with_modules(headers)).collect();
    let libraries: Vec<_> = with_modules(lib.clone()).collect();
    let mut compile: Vec<_> = includes.iter().map(|directory| joined("-I", directory)).collect();
    compile.extend(target.definitions().filter(|_| !needs_modules));
    compile.extend(modules.iter().flat_map(|modules| modules.flags).map(Into::into));
    compile.extend(extra_flags);
    let mut link = link_flags(language.libraries(target), &lib, &libraries)?;
    if passed.iter().any(|argument| argument.to_string_lossy().contains("--disable-new-dtags")) {
        link.retain(|flag| flag != USE_RUNPATH);
    }
    let has_input = passed.iter().any(|argument| argument == "-" || !argument.as_encoded_bytes().starts_with(b"-"));
    let stops_early = passed.iter().any(|argument| STOPS_BEFORE_LINKING.iter().any(|flag| argument == flag));
    let command = |links: bool| [&compiler[..], &compile, &passed, if links { &link } else { &[] }].concat();

    let answer = match query.as_deref() {
        None => {
            let caveats = if needs_modules { modules::caveats(&options) } else { Vec::new() };
            let remedy = format!("Install it, or name another in FERRY_{compiler_key}");
            let links = has_input && !stops_early;
            if links {
                mixing::check(target.abi, &compiler, &[passed.clone(), extra(&["LDFLAGS", "LIBS"])?].concat())?;
            }
            let outcome = run(name, &command(links), &caveats);
            return outcome.map_err(|error| anyhow!("cannot run the compiler {:?}: {error}. {remedy}", compiler[0]));
        }
        Some("show" | "showme" | "link-info") => command(!stops_early),
        Some("compile-info") => command(false),
        Some("showme:compile" | "show-compile-info") => compile,
        Some("showme:link" | "show-link-info") => link,
        Some("showme:command") => compiler,
        Some("showme:incdirs") => includes.into_iter().map(Into::into).collect(),
        Some("showme:libdirs") => libraries.into_iter().map(Into::into).collect(),
        Some("showme:libs") => language.libraries(target).map(Into::into).collect(),
        Some("showme:version") => {
            println!("{name}: Ferry {VERSION} (Language: {})", language.name);
            return Ok(ExitCode::SUCCESS);
        }
        Some(other) => {
            let known: Vec<_> = QUERIES.iter().map(|(query, _)| format!("-{query}")).collect();
            bail!("-{other} is not a query that this wrapper knows; it has {}", known.join(", "))
        }
    };
    println!("{}", answer.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
    Ok(ExitCode::SUCCESS)
}

/// Becomes the compiler, unless there is something to add should it fail.
fn run(name: &str, words: &[OsString], caveats: &[String]) -> io::Result<ExitCode> {
    let mut compiler = Command::new(&words[0]);
    compiler.args(&words[1..]);
    if caveats.is_empty() {
        return Err(compiler.exec());
    }
    let status = compiler.status()?;
    if !status.success() {
        caveats.iter().for_each(|caveat| eprintln!("{name}: note: {caveat}"));
    }
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Open MPI's and MPICH's queries, with their dashes and underscores evened out.
fn as_query(argument: &str) -> Option<String> {
    let query = argument.strip_prefix('-')?.trim_start_matches('-').replace('_', "-");
    let is_mpichs = ["show", "compile-info", "link-info", "show-compile-info", "show-link-info"].contains(&&*query);
    (is_mpichs || query.starts_with("showme")).then_some(query)
}

/// The path is recorded as `DT_RUNPATH`, which leaves `LD_LIBRARY_PATH` free to choose another library.
fn link_flags(
    libraries: impl Iterator<Item = &'static str>,
    lib: &Path,
    directories: &[PathBuf],
) -> Result<Vec<OsString>> {
    let mut flags: Vec<_> = directories.iter().map(|directory| joined("-L", directory)).collect();
    flags.push(joined("-Wl,-rpath,", lib));
    flags.push(USE_RUNPATH.into());
    flags.extend(extra(&["LDFLAGS"])?);
    flags.extend(libraries.map(|library| format!("-l{library}").into()));
    flags.extend(extra(&["LIBS"])?);
    Ok(flags)
}

fn setting(key: &str) -> Option<String> {
    let values = ["FERRY_", "OMPI_", "OMPI_MPI", "MPICH_"].map(|family| env::var(format!("{family}{key}")));
    values.into_iter().flatten().find(|value| !value.trim().is_empty())
}

fn extra(keys: &[&str]) -> Result<Vec<OsString>> {
    let text = keys.iter().filter_map(|key| setting(key)).collect::<Vec<_>>().join(" ");
    if text.is_empty() { Ok(Vec::new()) } else { words(&text) }
}

fn words(text: &str) -> Result<Vec<OsString>> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    Ok(words.with_context(|| format!("cannot split {text:?} into words"))?.into_iter().map(Into::into).collect())
}

/// Quotes as `-I"/a b"`, the one form that both shells and CMake read.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c)) {
        return word.into();
    }
    let flag = ["-I", "-L", "-Wl,"].into_iter().find(|flag| word.starts_with(flag)).unwrap_or_default();
    let rest =
        ['\\', '"', '$', '`'].iter().fold(word[flag.len()..].to_owned(), |text, &c| text.replace(c, &format!("\\{c}")));
    format!("{flag}\"{rest}\"")
}
