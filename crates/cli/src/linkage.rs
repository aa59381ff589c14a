//! What a program or a shared library tells the dynamic loader.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME};
use elf::endian::NativeEndian;
use ferry_abi::MpiLibrary;

pub struct Linkage {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// A search path that comes before `LD_LIBRARY_PATH`.
    pub has_rpath: bool,
    /// One that comes after it.
    pub has_runpath: bool,
}

impl Linkage {
    /// `None` unless the file is linked dynamically.
    pub fn of(path: &Path) -> Option<Self> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
        let section = *file.section_header_by_name(".dynstr").ok()??;
        let strings = file.section_data_as_strtab(&section).ok()?;
        let texts = |tag| {
            let tagged = entries.iter().filter(move |entry| entry.d_tag == tag);
            tagged.filter_map(|entry| Some(strings.get(entry.d_val() as usize).ok()?.into()))
        };
        let [has_rpath, has_runpath] = [DT_RPATH, DT_RUNPATH].map(|tag| texts(tag).next().is_some());
        Some(Self { soname: texts(DT_SONAME).next(), needed: texts(DT_NEEDED).collect(), has_rpath, has_runpath })
    }

    pub fn is_sanitized(&self) -> bool {
        self.needed.iter().any(|name| name.contains("san.so"))
    }

    /// The MPI libraries that it needs, with their names.
    pub fn mpi_libraries(&self) -> impl Iterator<Item = (&str, MpiLibrary)> {
        self.needed.iter().filter_map(|name| Some((&**name, MpiLibrary::named(name)?)))
    }
}
