//! The executable and the shared libraries in this process, and their symbols.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::slice;

use elf::ElfStream;
use elf::abi::{DT_GNU_HASH, DT_HASH, DT_NEEDED, DT_STRSZ, DT_STRTAB, DT_SYMTAB, PF_W, PT_DYNAMIC, PT_LOAD};
use elf::dynamic::DynamicTable;
use elf::endian::NativeEndian;
use elf::file::Class::ELF64;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

/// It stays mapped for as long as this is borrowed.
pub struct LoadedObject<'a>(&'a dl_phdr_info);

pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// An import has one only if it is a function whose address an executable takes from its PLT.
    pub address: Option<usize>,
    pub size: usize,
}

/// How many objects have been loaded and unloaded so far.
pub type Generation = (u64, u64);

/// Runs `work` under the loader's lock, so that no object is added or removed meanwhile.
pub fn while_unchanged<T>(mut work: impl FnMut(Generation) -> T) -> T {
    find_map(|LoadedObject(first)| Some(work((first.dlpi_adds, first.dlpi_subs)))).expect("this library is loaded")
}

/// In the order of the loader's list.
pub fn for_each_object(mut visit: impl FnMut(LoadedObject)) {
    find_map(|object| {
        visit(object);
        None::<()>
    });
}

pub fn find_map<T>(mut find: impl FnMut(LoadedObject) -> Option<T>) -> Option<T> {
    let mut found = None;
    iterate(&mut |object| {
        found = find(object);
        found.is_some()
    });
    found
}

impl LoadedObject<'_> {
    /// What the loader was asked for, or found by its search. The executable's is empty.
    pub fn name(&self) -> &CStr {
        // SAFETY: the name is a C string.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    pub fn is_executable(&self) -> bool {
        self.name().is_empty()
    }

    /// What the loader has added to the linker's addresses.
    pub fn bias(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    pub fn segment_holding(&self, address: usize) -> Option<Range<usize>> {
        self.segments(PT_LOAD).map(|segment| self.memory(segment)).find(|memory| memory.contains(&address))
    }

    /// The variables that start as zeros, from the first to the last.
    pub fn bss(&self) -> Range<usize> {
        let writable = self.segments(PT_LOAD).filter(|segment| segment.p_flags & PF_W != 0);
        let parts = writable.filter(|segment| segment.p_memsz > segment.p_filesz).map(|segment| {
            let memory = self.memory(segment);
            memory.start + segment.p_filesz as usize..memory.end
        });
        parts.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    /// Visits what it exports and imports. These are read from memory, since the file may be gone.
    pub fn dynamic_symbols(&self, visit: impl FnMut(Symbol)) {
        if let Some((symbols, names)) = self.dynamic_table().zip(self.dynamic_names()) {
            self.visit_table(symbols, names, visit);
        }
    }

    /// The names of the libraries that it needs.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        let names = self.dynamic_names();
        self.dynamic_values(DT_NEEDED).filter_map(move |offset| names?.get(offset as usize).ok())
    }

    /// Visits the symbols in its file, the local ones too. False if the file is stripped or gone.
    pub fn file_symbols(&self, visit: impl FnMut(Symbol)) -> bool {
        let open = || ElfStream::<NativeEndian, _>::open_stream(File::open(self.path()?).ok()?).ok();
        let Some(mut file) = open() else { return false };
        let Ok(Some((symbols, names))) = file.symbol_table() else { return false };
        self.visit_table(symbols, names, visit);
        true
    }

    /// The kernel's name for the file. The loader's may be relative, or name a newer file by now.
    pub fn path(&self) -> Option<PathBuf> {
        let start = self.memory(self.segments(PT_LOAD).next()?).start & !(rustix::param::page_size() - 1);
        let mapping = crate::procfs::mappings("self").ok()?.into_iter().find(|it| it.addresses.start == start)?;
        Some(mapping.name).filter(|name| name.is_absolute())
    }

    fn visit_table(&self, symbols: SymbolTable<NativeEndian>, names: StringTable, mut visit: impl FnMut(Symbol)) {
        for symbol in symbols {
            let Ok(name) = names.get_raw(symbol.st_name as usize) else { continue };
            let address = (symbol.st_value != 0).then(|| self.at(symbol.st_value));
            visit(Symbol { name, address, size: symbol.st_size as usize });
        }
    }

    fn dynamic_table(&self) -> Option<SymbolTable<'_, NativeEndian>> {
        // SAFETY: these are its hash tables, and the second word of the older kind counts the symbols.
        let count = unsafe {
            match self.dynamic_address(DT_HASH) {
                Some(table) => *(table as *const u32).add(1) as usize,
                None => count_symbols(self.dynamic_address(DT_GNU_HASH)? as *const u32),
            }
        };
        // SAFETY: that is the table's place and size.
        let symbols = unsafe { self.table(self.dynamic_address(DT_SYMTAB)?, count * size_of::<Elf64_Sym>()) };
        Some(SymbolTable::new(NativeEndian, ELF64, symbols))
    }

    fn dynamic_names(&self) -> Option<StringTable<'_>> {
        let (start, len) = (self.dynamic_address(DT_STRTAB)?, self.dynamic_values(DT_STRSZ).next()?);
        // SAFETY: that is the table's place and size.
        Some(StringTable::new(unsafe { self.table(start, len as usize) }))
    }

    /// The loader turns offsets into addresses only where it can write.
    fn dynamic_address(&self, tag: i64) -> Option<usize> {
        let value = self.dynamic_values(tag).next()?;
        Some(if self.segment_holding(value as usize).is_some() { value as usize } else { self.at(value) })
    }

    fn dynamic_values(&self, tag: i64) -> impl Iterator<Item = u64> {
        let entries = self.segments(PT_DYNAMIC).map(|segment| self.memory(segment)).flat_map(|memory| {
            // SAFETY: that is the table's place and size.
            DynamicTable::new(NativeEndian, ELF64, unsafe { self.table(memory.start, memory.len()) })
        });
        entries.filter(move |entry| entry.d_tag == tag).map(|entry| entry.d_val())
    }

    /// # Safety
    /// It is one of the tables that the loader itself reads. Nothing changes those.
    unsafe fn table(&self, start: usize, len: usize) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(start as *const u8, len) }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &Elf64_Phdr> {
        // SAFETY: the loader says that there are so many.
        let all = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        all.iter().filter(move |segment| segment.p_type == kind)
    }

    fn memory(&self, segment: &Elf64_Phdr) -> Range<usize> {
        self.at(segment.p_vaddr)..self.at(segment.p_vaddr + segment.p_memsz)
    }

    fn at(&self, offset: u64) -> usize {
        self.bias().wrapping_add(offset as usize)
    }
}

/// Returns true to stop.
type ObjectVisitor<'a> = &'a mut dyn FnMut(LoadedObject) -> bool;

/// The loader holds its lock throughout, and the lock is recursive.
fn iterate(mut visit: ObjectVisitor) {
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object, and the pointer that it was given below.
        let (info, visit) = unsafe { (&*info, &mut *visit.cast::<ObjectVisitor>()) };
        visit(LoadedObject(info)).into()
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// A GNU hash table does not count its symbols, but its last chain ends at the last of them.
///
/// # Safety
/// `table` is one.
unsafe fn count_symbols(table: *const u32) -> usize {
    // SAFETY: a header of four words is followed by a Bloom filter, the buckets, and a word for each hashed symbol,
    // which is odd at the end of a chain.
    unsafe {
        let [buckets, first_hashed, filter] = [0, 1, 2].map(|index| *table.add(index) as usize);
        let buckets = slice::from_raw_parts(table.add(4 + 2 * filter), buckets);
        let chains = buckets.as_ptr_range().end;
        let mut last = buckets.iter().max().map_or(0, |&start| start as usize);
        if last < first_hashed {
            return first_hashed;
        }
        while *chains.add(last - first_hashed) & 1 == 0 {
            last += 1;
        }
        last + 1
    }
}
