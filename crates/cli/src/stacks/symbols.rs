//! From addresses in a program to its functions and source lines.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use elf::ElfStream;
use elf::abi::{STT_FUNC, STT_GNU_IFUNC};
use elf::endian::NativeEndian;
use elf::note::Note;
use ferry_abi::MpiLibrary;
use ferry_boot::stack::{Position, Stack, StackFrame};

/// Where a distribution's packages put the debugging information that they have stripped.
const DEBUG_DIRECTORY: &str = "/usr/lib/debug/.build-id";
/// A program's first function, by the names that its compiler may give it.
const MAINS: [&str; 3] = ["main", "MAIN__", "_QQmain"];

#[derive(Default)]
pub struct Symbols {
    files: HashMap<PathBuf, DebugInfo>,
    known: HashMap<StackFrame, Stack>,
}

#[derive(Default)]
struct DebugInfo {
    dwarf: Option<Loader>,
    /// Sorted by their first address.
    functions: Vec<(Range<u64>, String)>,
}

type Elf = ElfStream<NativeEndian, File>;

impl Symbols {
    /// Gives a frame for each function, inlined or not, from the innermost to `main`. MPI's library counts as one.
    pub fn resolve(&mut self, stack: &[StackFrame], process: Option<i32>) -> Stack {
        let mut resolved = Stack::new();
        for run in stack.chunk_by(|inner, outer| is_in_mpi(inner) && is_in_mpi(outer)) {
            let frame = &run[run.len() - 1];
            let Position::Offset(offset) = frame.position else {
                resolved.push(frame.clone());
                continue;
            };
            resolved.extend_from_slice(self.known.entry(frame.clone()).or_insert_with(|| {
                let read = || DebugInfo::read(&path_for(&frame.file, process));
                self.files.entry(frame.file.clone()).or_insert_with(read).look_up(frame, offset)
            }));
            if resolved.last().is_some_and(|frame| MAINS.contains(&&*frame.function)) {
                break;
            }
        }
        resolved
    }
}

/// The file as the process sees it, which may be in a container. A path through the process is used only where it must be,
/// since it goes when that ends.
pub fn path_for(file: &Path, process: Option<i32>) -> PathBuf {
    let inside = |pid| Some(Path::new(&format!("/proc/{pid}/root")).join(file.strip_prefix("/").ok()?));
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    process
        .and_then(inside)
        .filter(|path| identity(path).is_some_and(|it| Some(it) != identity(file)))
        .unwrap_or_else(|| file.into())
}

fn is_in_mpi(frame: &StackFrame) -> bool {
    frame.file.file_name().and_then(|name| MpiLibrary::named(name.to_str()?)).is_some()
}

impl DebugInfo {
    fn read(path: &Path) -> Self {
        let open = |path: &Path| Elf::open_stream(File::open(path).ok()?).ok();
        let Some(mut file) = open(path) else { return Self::default() };
        let separate = separate_debug_file(&mut file, path);
        let mut functions = separate.as_deref().and_then(open).map(|mut it| functions_of(&mut it)).unwrap_or_default();
        functions.extend(functions_of(&mut file));
        // Of a function's names the last counts: MPI's own, or else the shortest.
        let preference = |name: &str| (name.starts_with("MPI_"), name.starts_with("mpi_"), Reverse(name.len()));
        functions.sort_by_key(|(addresses, name)| (addresses.start, preference(name)));
        // The lines of the C library would only distract from the program's.
        let dwarf = (!path.ends_with("libc.so.6")).then(|| Loader::new(separate.as_deref().unwrap_or(path)).ok());
        Self { dwarf: dwarf.flatten(), functions }
    }

    fn look_up(&self, raw: &StackFrame, offset: u64) -> Stack {
        let before = &self.functions[..self.functions.partition_point(|(addresses, _)| addresses.start <= offset)];
        // An alias may have no size.
        let aliases = before.chunk_by(|(a, _), (b, _)| a.start == b.start).next_back().unwrap_or_default();
        let is_inside = aliases.iter().any(|(addresses, _)| addresses.contains(&offset));
        let symbol = aliases.last().filter(|_| is_inside).map_or("", |(_, name)| name);
        let (mut stack, mut frames) = (Stack::new(), self.dwarf.as_ref().and_then(|it| it.find_frames(offset).ok()));
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let function = readable(name.as_deref().unwrap_or(symbol));
            stack.push(match frame.location.and_then(|at| at.file.zip(at.line)) {
                Some((file, line)) => StackFrame { file: file.into(), position: Position::Line(line), function },
                None => StackFrame { function, ..raw.clone() },
            });
        }
        if stack.is_empty() { vec![StackFrame { function: readable(symbol), ..raw.clone() }] } else { stack }
    }
}

/// The file with the debugging information of a stripped one, found by its build id or its `.gnu_debuglink`.
fn separate_debug_file(file: &mut Elf, path: &Path) -> Option<PathBuf> {
    let mut section = |name| file.section_header_by_name(name).ok().flatten().copied();
    let [None, id, link] = [".debug_info", ".note.gnu.build-id", ".gnu_debuglink"].map(&mut section) else {
        return None;
    };
    let by_id = id.and_then(|header| {
        let Note::GnuBuildId(id) = file.section_data_as_notes(&header).ok()?.next()? else { return None };
        let (first, rest) = id.0.split_at_checked(1)?;
        Some(format!("{DEBUG_DIRECTORY}/{}/{}.debug", hex::encode(first), hex::encode(rest)).into())
    });
    let name = link.and_then(|header| {
        let name = CStr::from_bytes_until_nul(file.section_data(&header).ok()?.0).ok()?;
        Some(name.to_str().ok()?.to_owned())
    });
    let by_link =
        name.into_iter().flat_map(|name| [path.with_file_name(&name), path.with_file_name(".debug").join(name)]);
    by_id.into_iter().chain(by_link).find(|path: &PathBuf| path.is_file())
}

fn functions_of(file: &mut Elf) -> Vec<(Range<u64>, String)> {
    let mut functions = Vec::new();
    for table in [Elf::symbol_table, Elf::dynamic_symbol_table] {
        let Ok(Some((symbols, names))) = table(file) else { continue };
        for symbol in
            symbols.iter().filter(|it| matches!(it.st_symtype(), STT_FUNC | STT_GNU_IFUNC) && !it.is_undefined())
        {
            let addresses = symbol.st_value..symbol.st_value.saturating_add(symbol.st_size);
            functions.extend(names.get(symbol.st_name as usize).map(|name| (addresses, name.into())));
        }
    }
    functions
}

/// A function's name as in its source, without the types of its parameters.
fn readable(symbol: &str) -> String {
    if let Some((module, procedure)) = symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        return format!("{module}::{procedure}");
    }
    let name = addr2line::demangle_auto(symbol.into(), None).replace("(anonymous namespace)::", "");
    let parameters = name.match_indices('(').map(|(at, _)| at).find(|&at| !name[..at].ends_with("operator"));
    name[..parameters.unwrap_or(name.len())].into()
}
