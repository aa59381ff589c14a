//! Walks the stack of another process, by the call frame information of its program and libraries.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use elf::ElfStream;
use elf::abi::PT_LOAD;
use elf::endian::NativeEndian;
use elf::segment::ProgramHeader;
use ferry_boot::crash::Registers;
use ferry_boot::python::Memory;
use ferry_boot::stack::{Position, Stack, StackFrame};
use ferry_system::procfs::{Mapping, mappings};
use framehop::{CacheNative, ExplicitModuleSectionInfo, FrameAddress, Module, UnwindRegsNative, UnwinderNative};

use super::symbols::path_for;

const DEPTH: usize = 200;
/// The kernel's own library, which has no file.
const VDSO: &str = "[vdso]";

/// For each file that has been read.
#[derive(Default)]
pub struct UnwindTables(HashMap<PathBuf, Option<Arc<UnwindTable>>>);

struct UnwindTable {
    segments: Vec<ProgramHeader>,
    /// `.eh_frame` and `.eh_frame_hdr`.
    sections: [Option<Section>; 2],
}

/// Its addresses and its bytes.
type Section = (Range<u64>, Arc<[u8]>);

pub struct AddressSpace<'a> {
    pid: i32,
    pub memory: &'a File,
    /// The executable pages.
    code: Vec<Mapping>,
    tables: &'a mut UnwindTables,
    unwinder: UnwinderNative<Arc<[u8]>>,
}

impl<'a> AddressSpace<'a> {
    pub fn of(pid: i32, memory: &'a File, tables: &'a mut UnwindTables) -> io::Result<Self> {
        let mut code = mappings(pid)?;
        code.retain(|mapping| mapping.permissions[2] == b'x');
        for mapping in code.iter_mut().filter(|mapping| mapping.name.as_os_str().is_empty()) {
            mapping.name = "[generated code]".into();
        }
        Ok(Self { pid, memory, code, tables, unwinder: UnwinderNative::new() })
    }

    pub fn unwind(&mut self, registers: Registers) -> Stack {
        let (memory, mut cache, mut stack) =
            (self.memory, CacheNative::<framehop::MayAllocateDuringUnwind>::new(), Stack::new());
        let mut read_stack = |address| memory.word(address).ok_or(());
        let (mut next, mut registers) = self.first_frame(registers);
        for _ in 0..DEPTH {
            let Some(address) = next else { break };
            stack.extend(self.locate(address.address_for_lookup()));
            let caller = self.unwinder.unwind_frame(address, &mut registers, &mut cache, &mut read_stack);
            next = caller.ok().flatten();
        }
        stack
    }

    /// Also gives the unwinder the file's table.
    pub fn locate(&mut self, address: u64) -> Option<StackFrame> {
        let mapping = self.code.iter().find(|mapping| mapping.addresses.contains(&(address as usize)))?;
        let addresses = mapping.addresses.start as u64..mapping.addresses.end as u64;
        let table =
            self.tables.0.entry(mapping.name.clone()).or_insert_with(|| match mapping.name == Path::new(VDSO) {
                true => {
                    let mut image = vec![0; mapping.addresses.len()];
                    self.memory.fill(addresses.start, &mut image).and_then(|()| UnwindTable::read(Cursor::new(image)))
                }
                false => UnwindTable::read(File::open(path_for(&mapping.name, Some(self.pid))).ok()?),
            });
        let in_file = address - addresses.start + mapping.offset;
        let offset = table.as_ref().and_then(|table| table.link_address(in_file));
        if let Some((table, offset)) =
            table.as_ref().zip(offset).filter(|_| !self.unwinder.is_address_in_module(address))
        {
            self.unwinder.add_module(table.module(addresses, address.wrapping_sub(offset)));
        }
        Some(StackFrame::new(mapping.name.clone(), Position::Offset(offset.unwrap_or(in_file))))
    }

    /// After a call through a bad pointer, the first frame is the caller's.
    fn first_frame(&self, Registers { pc, sp, fp, lr }: Registers) -> (Option<FrameAddress>, UnwindRegsNative) {
        let is_x86 = cfg!(target_arch = "x86_64");
        if self.memory.word(pc).is_some() && self.code.iter().any(|mapping| mapping.addresses.contains(&(pc as usize)))
        {
            let registers = UnwindRegsNative::new(if is_x86 { pc } else { lr }, sp, fp);
            return (Some(FrameAddress::from_instruction_pointer(pc)), registers);
        }
        let (caller, sp) = if is_x86 { (self.memory.word(sp).unwrap_or(0), sp.wrapping_add(8)) } else { (lr, sp) };
        (FrameAddress::from_return_address(caller), UnwindRegsNative::new(caller, sp, fp))
    }
}

impl UnwindTable {
    fn read(file: impl Read + Seek) -> Option<Arc<Self>> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
        let segments = file.segments().iter().filter(|segment| segment.p_type == PT_LOAD).copied().collect();
        let sections = [".eh_frame", ".eh_frame_hdr"].map(|name| {
            let header = *file.section_header_by_name(name).ok()??;
            Some((header.sh_addr..header.sh_addr + header.sh_size, file.section_data(&header).ok()?.0.into()))
        });
        Some(Arc::new(Self { segments, sections }))
    }

    /// The address that the linker gave to a byte of the file.
    fn link_address(&self, in_file: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|it| in_file.wrapping_sub(it.p_offset) < it.p_filesz)?;
        Some(in_file - segment.p_offset + segment.p_vaddr)
    }

    /// `bias` is what the loader has added to the linker's addresses.
    fn module(&self, addresses: Range<u64>, bias: u64) -> Module<Arc<[u8]>> {
        let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)] = self.sections.clone().map(Option::unzip);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        Module::new(String::new(), addresses, bias, sections)
    }
}
