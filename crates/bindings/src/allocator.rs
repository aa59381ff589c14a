//! The library's heap, which is `malloc`'s.
//!
//! Hash tables and tagged words point into the middle of their blocks, which valgrind reports as possibly lost. So under
//! valgrind each block starts with links that keep it on a list.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::Mutex;

use ferry_core::{locked, valgrind};

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

struct Links {
    previous: *mut Links,
    next: *mut Links,
}

/// The start of the list.
struct First(*mut Links);

// SAFETY: the links are touched only under the lock.
unsafe impl Send for First {}

static BLOCKS: Mutex<First> = Mutex::new(First(null_mut()));

// SAFETY: every block is the system allocator's, and whether it has links never changes in a process.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if valgrind::is_memcheck() { allocate_listed(layout) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if valgrind::is_memcheck() { allocate_listed(layout) } else { unsafe { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { if valgrind::is_memcheck() { free_listed(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if !valgrind::is_memcheck() {
                return System.realloc(block, layout, size);
            }
            let new = allocate_listed(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                free_listed(block, layout);
            }
            new
        }
    }
}

/// The block is zeroed, so that padding which is sent along with a structure draws no report either.
#[cold]
fn allocate_listed(layout: Layout) -> *mut u8 {
    let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return null_mut() };
    // SAFETY: the size is not zero, the new block has room for links, and the list holds only live blocks.
    unsafe {
        let links = System.alloc_zeroed(whole).cast::<Links>();
        if links.is_null() {
            return null_mut();
        }
        let mut first = locked(&BLOCKS);
        links.write(Links { previous: null_mut(), next: first.0 });
        if let Some(next) = first.0.as_mut() {
            next.previous = links;
        }
        first.0 = links;
        links.cast::<u8>().add(offset)
    }
}

/// # Safety
/// The block came from [`allocate_listed`], with this layout.
#[cold]
unsafe fn free_listed(block: *mut u8, layout: Layout) {
    let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return };
    // SAFETY: the caller's promise, and the list holds only live blocks.
    unsafe {
        let (start, mut first) = (block.sub(offset), locked(&BLOCKS));
        let Links { previous, next } = start.cast::<Links>().read();
        *previous.as_mut().map_or(&mut first.0, |previous| &mut previous.next) = next;
        if let Some(next) = next.as_mut() {
            next.previous = previous;
        }
        System.dealloc(start, whole);
    }
}
