//! Other objects' copies of Fortran's sentinels.
//!
//! Every object that includes `mpif.h` defines the sentinels itself, as common blocks. The loader usually picks one
//! definition for all, the *original*. But code that is loaded with `RTLD_LOCAL` or `RTLD_DEEPBIND`, linked with
//! `-Bsymbolic` or a version script, or compiled with another mangling keeps its own. So the Fortran entries pass each
//! address that may be a sentinel through [`original`], which knows the copies from the objects' symbol tables.
//!
//! The loader announces no new object, and asking it takes a lock. But the Fortran entries are indirect functions, whose
//! resolvers run whenever an object binds to one, and they make us forget what we knew. An unloading goes unnoticed, so
//! we do ask the loader before an address is taken for a copy.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use ferry_core::loaded::{self, Generation, LoadedObject, Symbol};
use ferry_core::locked;

use super::variables::Variable;
use crate::call::Word;
use crate::world;

/// The same place in the original, if the address is in a copy; otherwise the address itself.
pub fn original(address: Word) -> Word {
    if may_hold(address) { look_up(address) } else { address }
}

/// False if the address is surely in no copy.
pub fn may_hold(address: Word) -> bool {
    known().bounds.contains(address)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SentinelCopies {
    /// Holds all that follows. The stack and the heap are seldom within it.
    bounds: AddressRange,
    /// In the order of their addresses.
    copies: Vec<SentinelCopy>,
    /// The static data of objects that have copies and no symbols to find them by.
    stripped: Vec<(AddressRange, PathBuf)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SentinelCopy {
    span: AddressRange,
    original: Word,
    can_be_unloaded: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct AddressRange {
    start: Word,
    len: usize,
}

/// The resolvers, which `ferry_api::generate::exports` writes, point this back at `ferry_copies_unknown`.
#[unsafe(no_mangle)]
static ferry_copies: AtomicPtr<SentinelCopies> = AtomicPtr::new((&raw const ferry_copies_unknown).cast_mut());

#[unsafe(no_mangle)]
static ferry_copies_unknown: SentinelCopies =
    SentinelCopies { bounds: AddressRange { start: 0, len: usize::MAX }, copies: Vec::new(), stripped: Vec::new() };

fn known() -> &'static SentinelCopies {
    // SAFETY: only static references are stored.
    unsafe { &*ferry_copies.load(Acquire) }
}

#[cold]
#[inline(never)]
fn look_up(address: Word) -> Word {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let mut known = known();
    let may_warn = !HAS_WARNED.load(Relaxed);
    if ptr::eq(known, &ferry_copies_unknown)
        || known.copy_at(address).is_some_and(|copy| copy.can_be_unloaded)
        || may_warn && known.stripped_at(address).is_some()
    {
        known = refresh();
    }
    if let Some(copy) = known.copy_at(address) {
        return copy.original + (address - copy.span.start);
    }
    if may_warn
        && let (Some(path), Some(process)) = (known.stripped_at(address), world::running())
        && !HAS_WARNED.swap(true, Relaxed)
    {
        eprintln!(
            "{}: {} hides MPI's common blocks and has no symbol table, so any copy that it has of MPI_IN_PLACE or \
             another sentinel is taken for an ordinary variable\n  export mpi* in its version script, or do not strip it",
            process.job().speaker(),
            path.display()
        );
    }
    address
}

/// Makes the known copies those of the objects that are loaded now.
fn refresh() -> &'static SentinelCopies {
    static LATEST: Mutex<Option<(Generation, &SentinelCopies)>> = Mutex::new(None);
    // Under the loader's lock, an object that this search misses runs its resolvers after the store.
    loaded::while_unchanged(|generation| {
        let mut latest = locked(&LATEST);
        let copies = match *latest {
            Some((searched, copies)) if searched == generation => copies,
            _ => latest.insert((generation, SentinelCopies::search().intern())).1,
        };
        if !ptr::eq(known(), copies) {
            ferry_copies.store(ptr::from_ref(copies).cast_mut(), Release);
        }
        copies
    })
}

impl SentinelCopies {
    fn search() -> Self {
        let mut found = Self { bounds: AddressRange::default(), copies: Vec::new(), stripped: Vec::new() };
        loaded::for_each_object(|object| found.add(&object));
        found.copies.sort();
        let spans = || found.copies.iter().map(|copy| copy.span).chain(found.stripped.iter().map(|(span, _)| *span));
        let (start, end) = (spans().map(|span| span.start).min(), spans().map(|span| span.start + span.len).max());
        found.bounds = (start.unwrap_or(0)..end.unwrap_or(0)).into();
        found
    }

    fn add(&mut self, object: &LoadedObject) {
        let mut note = |symbol: &Symbol| {
            let variable = Variable::named(symbol.name)?;
            if let Some(start) = symbol.address.filter(|&address| address != variable.address) {
                let span = AddressRange { start, len: symbol.size.clamp(1, variable.size) };
                let can_be_unloaded = !object.is_executable();
                self.copies.push(SentinelCopy { span, original: variable.address, can_be_unloaded });
            }
            Some(variable)
        };
        let (mut has_blocks, mut shows_blocks) = (false, false);
        object.dynamic_symbols(|symbol| match note(&symbol) {
            Some(variable) => shows_blocks |= variable.is_common_block,
            None => has_blocks |= symbol.address.is_none() && comes_with_common_blocks(symbol.name),
        });
        if has_blocks && !shows_blocks && !object.file_symbols(|symbol| _ = note(&symbol)) {
            self.stripped.push((object.bss().into(), object.path().unwrap_or("a library".into())));
        }
    }

    /// Readers take no lock, so none is ever freed. A plug-in that is loaded over and over gives the same few.
    fn intern(self) -> &'static Self {
        static ALL: Mutex<BTreeSet<&SentinelCopies>> = Mutex::new(BTreeSet::new());
        let mut all = locked(&ALL);
        let copies = all.get(&self).copied().unwrap_or_else(|| Box::leak(Box::new(self)));
        all.insert(copies);
        copies
    }

    fn copy_at(&self, address: Word) -> Option<&SentinelCopy> {
        let before = &self.copies[..self.copies.partition_point(|copy| copy.span.start <= address)];
        before.last().filter(|copy| copy.span.contains(address))
    }

    fn stripped_at(&self, address: Word) -> Option<&PathBuf> {
        self.stripped.iter().find(|(span, _)| span.contains(address)).map(|(_, path)| path)
    }
}

impl AddressRange {
    fn contains(self, address: Word) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

impl From<Range<Word>> for AddressRange {
    fn from(range: Range<Word>) -> Self {
        Self { start: range.start, len: range.len() }
    }
}

/// Whether code that imports this must have included `mpif.h` or used `mpi`. `mpi_f08` has no common blocks, and a main
/// program may start and end MPI with no declarations at all.
fn comes_with_common_blocks(name: &[u8]) -> bool {
    let Some(procedure) = name.strip_prefix(b"mpi_").and_then(|rest| str::from_utf8(rest).ok()) else { return false };
    !["_f08", "_fn", "sizeof"].iter().any(|part| procedure.contains(part))
        && !["init", "finalize", "wtime"].contains(&procedure.trim_end_matches('_'))
}
