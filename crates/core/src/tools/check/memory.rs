//! Whether a buffer is the program's to use: by the list of heap blocks under `--check`, and by valgrind and the sanitizers.

use std::cell::Cell;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use ferry_params::CheckKind;
use ferry_system::sanitizers::Access;
use ferry_system::{sanitizers, symbol, valgrind};
use rustc_hash::FxHasher;
use rustix::mm::{MsyncFlags, msync};

use crate::datatype::{Buffer, TypeSignature};
use crate::tools::Tools;
use crate::{Result, error};

/// A block from `malloc` or its kin, as the library that `mpirun --check` preloads describes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HeapBlock {
    start: usize,
    len: usize,
    /// Tells it from other blocks at the same address. 0 stands for no block.
    pub serial: u64,
}

/// What a call does with a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// It sends numbers, all of which the program should have set.
    SendsValues,
    /// It sends bytes, which may include padding.
    SendsBytes,
    Receives,
    /// Only later calls touch it.
    Keeps,
}

impl Usage {
    pub fn of_sent<'a>(types: impl IntoIterator<Item = &'a TypeSignature>) -> Self {
        let mut types = types.into_iter().peekable();
        if types.peek().is_some() && types.all(TypeSignature::is_all_numbers) {
            Self::SendsValues
        } else {
            Self::SendsBytes
        }
    }
}

impl HeapBlock {
    pub fn holding(address: usize) -> Option<Self> {
        // SAFETY: that is the function's type.
        static FIND: LazyLock<Option<extern "C" fn(usize) -> HeapBlock>> =
            LazyLock::new(|| unsafe { symbol(c"ferry_heap_block") });
        Some((*FIND)?(address)).filter(|block| block.serial != 0)
    }

    /// The block that a run of a datatype belongs to. The parts of a structure type may each lie in a block of their own, or in
    /// none, but nothing else shares the last page of the `previous` run's block.
    fn meant_by(address: usize, previous: Option<Self>) -> Option<Self> {
        let reaches = |unit: usize| {
            previous.filter(|it| (it.start..(it.start + it.len).next_multiple_of(unit)).contains(&address))
        };
        reaches(1).or_else(|| Self::holding(address)).or_else(|| reaches(rustix::param::page_size()))
    }

    /// The last of the blocks that follow this one with no gap, as far as `end`.
    fn last_adjacent(mut self, end: usize) -> Self {
        while self.start + self.len < end
            && let Some(next) = Self::holding(self.start + self.len).filter(|next| next.len > 0)
        {
            self = next;
        }
        self
    }
}

thread_local! {
    /// Whether the present call has `MPI_BOTTOM` for a buffer. One run of its datatype may then cover several blocks, since
    /// allocators such as jemalloc leave no gap between them.
    pub static USES_ADDRESSES: Cell<bool> = const { Cell::new(false) };
}

/// Whether valgrind or a sanitizer watches the program.
pub fn has_memory_checker() -> bool {
    valgrind::is_memcheck() || sanitizers::is_present()
}

impl Tools {
    /// `name` is that of the parameter.
    pub fn examine(&self, name: &str, buffer: &Buffer, usage: Usage) -> Result<()> {
        let (looks_for_overrun, has_checker) = (self.checker.looks_for(CheckKind::Overrun), has_memory_checker());
        let (mut block, mut overrun) = (None::<HeapBlock>, None);
        let (mut is_sound, has_rdma) = (true, self.checker.has_rdma.load(Relaxed));
        if !looks_for_overrun && !has_checker {
            return Ok(());
        }
        buffer.host_runs(|start, len| {
            let bytes = start.addr()..start.addr() + len;
            if has_checker && is_sound {
                is_sound = show_to_checker(bytes.clone(), usage, has_rdma);
            }
            if looks_for_overrun {
                block = HeapBlock::meant_by(bytes.start, block);
                if USES_ADDRESSES.get() {
                    block = block.map(|block| block.last_adjacent(bytes.end));
                }
                if let Some(block) = block.filter(|block| bytes.end > block.start + block.len) {
                    overrun = overrun.max(Some((bytes.end - block.start - block.len, block.len)));
                }
            }
        });
        let Some((excess, len)) = overrun else { return Ok(()) };
        let error = error!(Buffer, "{name} reaches {excess} bytes past the end of its heap block of {len} bytes");
        self.judge_here(CheckKind::Overrun, error)
    }
}

/// Says whether valgrind has had nothing to report.
fn show_to_checker(bytes: Range<usize>, usage: Usage, has_rdma: bool) -> bool {
    match usage {
        Usage::Receives => sanitizers::report_access(bytes.clone(), Access::Write),
        Usage::SendsValues | Usage::SendsBytes => sanitizers::report_access(bytes.clone(), Access::Read),
        Usage::Keeps => {}
    }
    let check = if usage == Usage::SendsValues { valgrind::check_defined } else { valgrind::check_addressable };
    let is_sound = check(bytes.clone());
    // Valgrind would follow undefined bytes into shared memory, and not see a peer overwrite them there.
    if usage != Usage::Receives || has_rdma {
        valgrind::make_defined(bytes);
    }
    is_sound
}

/// A hash of a buffer's content. `None` if the program has freed it, and some of its pages are gone.
pub fn fingerprint(buffer: &Buffer) -> Option<u64> {
    let (mut hasher, page, mut mapped) = (Some(FxHasher::default()), rustix::param::page_size(), 0..0);
    buffer.host_runs(|start, len| {
        let pages = start.addr() / page * page..(start.addr() + len).next_multiple_of(page);
        if pages != mapped {
            // SAFETY: an asynchronous flush does nothing but fail for pages that are not mapped.
            let flushed = unsafe { msync(start.with_addr(pages.start).cast(), pages.len(), MsyncFlags::ASYNC) };
            hasher.take_if(|_| flushed.is_err());
            mapped = pages;
        }
        // SAFETY: the bytes are mapped.
        hasher.iter_mut().for_each(|hasher| hasher.write(unsafe { std::slice::from_raw_parts(start, len) }));
    });
    hasher.map(|hasher| hasher.finish())
}
