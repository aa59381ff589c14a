//! How a program comes to load Ferry in place of the MPI that it was built for.
//!
//! The loader's auditor serves whatever is run, but upsets valgrind and the sanitizers. So it is used only where no MPI
//! program can be found in what is being started.

use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ferry_abi::{Abi, DIRECTORY_VARIABLE, ILP64, MpiLibrary, PRELOAD_PREFIX};
use ferry_params::Redirection;

use super::environment::Environment;
use super::wrapped::{CommandLine, Wrapped};
use crate::linkage::Linkage;

const AUDITOR: &str = "lib/ferry/libferry_audit.so";
const HEAP_LIST: &str = "libferry_heap.so";

enum Way {
    /// `LD_LIBRARY_PATH`, with the directories of these ABIs.
    SearchPath(Vec<Abi>),
    /// Also `LD_PRELOAD`, of empty libraries that take the vendor's names and need Ferry's. No search path can then lead to
    /// the vendor's, and a PMPI tool still comes before Ferry.
    Preload {
        abi: Abi,
        has_ilp64: bool,
    },
    Auditor,
}

/// Says whether the program itself needs an MPI library, which is then sure to be Ferry's.
pub fn redirect(
    command: &CommandLine,
    how: Redirection,
    is_ilp64: bool,
    prefix: &Path,
    environment: &mut Environment,
) -> Result<bool> {
    let lib = prefix.join("lib").into_os_string();
    // An `mpirun` or a `ferry exec` within a rank starts afresh.
    environment.remove_items("LD_PRELOAD", |item| item.to_string_lossy().contains(PRELOAD_PREFIX));
    environment.remove_items("LD_AUDIT", |item| item.as_bytes().ends_with(AUDITOR.as_bytes()));
    if how == Redirection::None {
        return Ok(false);
    }
    ensure!(!lib.as_bytes().contains(&b':'), "the loader cannot use {lib:?}, which has a colon in it");
    let own = Linkage::of(command.program);
    let abi = own.as_ref().map(abi_of).transpose()?.flatten();
    let way = match (how, own.as_ref().zip(abi)) {
        (Redirection::Audit, _) => Way::Auditor,
        (_, Some((linkage, abi))) if may_escape(linkage, abi) => preload(abi, [linkage]),
        (_, Some((_, abi))) => Way::SearchPath(vec![abi]),
        (_, None) => way_for_wrapped(command, prefix, environment),
    };
    // A program of another ABI was not built for Intel MPI, and its own symbols say how wide its integers are.
    let may_be_intels = match abi {
        Some(abi) => abi == Abi::Mpich,
        None => matches!(way, Way::Auditor | Way::Preload { abi: Abi::Mpich, .. }),
    };
    let way = if is_ilp64 && may_be_intels { Way::Preload { abi: Abi::Mpich, has_ilp64: true } } else { way };
    let directory = |abi: Abi| OsString::from_iter([&*lib, abi.directory().as_ref()]);
    match way {
        Way::SearchPath(abis) => {
            abis.into_iter().for_each(|abi| environment.prepend("LD_LIBRARY_PATH", directory(abi)))
        }
        Way::Preload { abi, has_ilp64 } => {
            environment.prepend("LD_LIBRARY_PATH", directory(abi));
            // The list cannot have a space, so the libraries are then left to the search path.
            let has_space = lib.as_bytes().contains(&b' ');
            let place = if has_space { PathBuf::new() } else { directory(abi).into() };
            for name in abi.sonames().filter(|&name| name != ILP64 || has_ilp64) {
                environment.append("LD_PRELOAD", place.join(format!("{PRELOAD_PREFIX}{name}")).into());
            }
            // They define nothing of libc's, so it does no harm that they come before a sanitizer's library.
            environment.prepend("ASAN_OPTIONS", "verify_asan_link_order=0".into());
        }
        Way::Auditor => {
            environment.set(DIRECTORY_VARIABLE, lib);
            environment.prepend("LD_AUDIT", prefix.join(AUDITOR).into());
            // With an auditor, glibc sizes static TLS before it has seen the libraries that need it. This is room for
            // jemalloc's, or for a sanitizer's, which is far larger.
            let is_sanitized = own.as_ref().is_some_and(Linkage::is_sanitized);
            let room = if is_sanitized { 1 << 20 } else { 16 << 10 };
            environment.prepend("GLIBC_TUNABLES", format!("glibc.rtld.optional_static_tls={room}").into());
            if audits_lazy_calls() && !environment.has("LD_BIND_NOW") {
                environment.set("LD_BIND_NOW", "1");
            }
        }
    }
    Ok(abi.is_some())
}

/// A sanitizer must be the first to see `malloc`, and finds the same mistakes itself.
pub fn preload_heap_list(command: &CommandLine, prefix: &Path, environment: &mut Environment) {
    let files = Wrapped::search(command, prefix, environment).files;
    let is_preloaded = environment.get("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains("san.so"));
    if !is_preloaded && !files.iter().filter_map(|file| Linkage::of(file)).any(|linkage| linkage.is_sanitized()) {
        // The list cannot have a space, so the library is then left to the search path.
        let (directory, has_space) = (prefix.join("lib/ferry"), prefix.as_os_str().as_bytes().contains(&b' '));
        environment.prepend("LD_PRELOAD", if has_space { HEAP_LIST.into() } else { directory.join(HEAP_LIST).into() });
        if has_space {
            environment.append("LD_LIBRARY_PATH", directory.into());
        }
    }
}

fn preload<'a>(abi: Abi, programs: impl IntoIterator<Item = &'a Linkage>) -> Way {
    Way::Preload { abi, has_ilp64: programs.into_iter().flat_map(|it| &it.needed).any(|name| name == ILP64) }
}

/// The ABI of the first MPI library that it needs.
fn abi_of(linkage: &Linkage) -> Result<Option<Abi>> {
    let abis = linkage.mpi_libraries().map(|(name, library)| match library {
        MpiLibrary::Of(abi) => Ok(abi),
        MpiLibrary::Foreign => {
            bail!("it needs {name}, an MPI library that Ferry cannot stand in for; build it with Ferry's mpicc")
        }
    });
    Ok(abis.collect::<Result<Vec<_>>>()?.first().copied())
}

/// Whether it might find its MPI without looking at `LD_LIBRARY_PATH`. A vendor's `DT_RUNPATH` may lead to libraries that
/// have a `DT_RPATH` of their own.
fn may_escape(linkage: &Linkage, abi: Abi) -> bool {
    linkage.has_rpath || (linkage.has_runpath && abi != Abi::Standard)
}

/// For a tool such as `valgrind`, a shell, a script or Python.
fn way_for_wrapped(command: &CommandLine, prefix: &Path, environment: &Environment) -> Way {
    let Wrapped { files, mpi4py_modules, python_has_own_mpi } = Wrapped::search(command, prefix, environment);
    let with_abi = |path: &PathBuf| Linkage::of(path).and_then(|linkage| Some((abi_of(&linkage).ok()??, linkage)));
    let [programs, modules] = [files, mpi4py_modules].map(|paths| Vec::from_iter(paths.iter().filter_map(with_abi)));

    // A script may set `LD_LIBRARY_PATH` for the vendor's sake.
    let needs_preload = python_has_own_mpi
        || programs.iter().any(|(abi, _)| *abi != Abi::Standard)
        || programs.iter().chain(&modules).any(|(abi, linkage)| may_escape(linkage, *abi));
    let mut abis = programs.iter().chain(&modules).map(|(abi, _)| *abi);
    match abis.next() {
        None => Way::Auditor,
        // mpi4py asks for `libmpi.so`, which is to be Open MPI's, and so comes first.
        Some(_) if !needs_preload => Way::SearchPath(vec![Abi::Standard, Abi::Mpich, Abi::OpenMpi]),
        Some(first) if abis.all(|abi| abi == first) => preload(first, programs.iter().map(|(_, linkage)| linkage)),
        Some(_) => Way::Auditor,
    }
}

/// Before 2.35, glibc sends every lazily bound call through a slow trampoline once there is an auditor. On AArch64 that
/// also loses registers.
fn audits_lazy_calls() -> bool {
    // SAFETY: it returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    version.split('.').map_while(|number| number.parse::<u32>().ok()).lt([2, 35])
}
