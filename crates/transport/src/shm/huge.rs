//! Moves the buffers that the kernel copies again and again onto huge pages.
//!
//! The kernel pins each page of the other process before it copies, which takes longer than the copy itself unless the
//! pages are huge. Asking for them changes nothing that the program can see.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;

/// The use of a buffer at which the move is likely to pay. The request is repeated whenever the count has grown by
/// that factor, in case the address has been mapped anew.
const WORTHWHILE: u32 = 4;
/// The most buffers whose uses are counted.
const MOST_COUNTED: usize = 4096;
const SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";
const MADV_COLLAPSE: i32 = 25;

#[derive(Default)]
pub struct HugePages {
    /// By where a buffer starts.
    uses: HashMap<usize, u32>,
}

impl HugePages {
    /// Counts one more large transfer to or from these addresses.
    pub fn note_use(&mut self, buffer: Range<usize>) {
        if self.uses.len() == MOST_COUNTED {
            self.uses.clear();
        }
        let uses = self.uses.entry(buffer.start).or_default();
        *uses = uses.wrapping_add(1);
        if *uses >= WORTHWHILE && WORTHWHILE.pow(uses.ilog(WORTHWHILE)) == *uses {
            collapse(buffer);
        }
    }
}

/// Page by page, since one that reaches out of the buffer's mapping is refused.
fn collapse(buffer: Range<usize>) {
    let Some(page) = huge_page_size() else { return };
    for start in (buffer.start / page * page..buffer.end).step_by(page) {
        // SAFETY: this advice keeps the contents and the protection of whatever is mapped there.
        unsafe { libc::madvise(start as *mut _, page, MADV_COLLAPSE) };
    }
}

/// `None` if the administrator has turned huge pages off.
fn huge_page_size() -> Option<usize> {
    let setting = |name| fs::read_to_string(format!("{SETTINGS}/{name}")).ok();
    setting("enabled").filter(|choice| !choice.contains("[never]"))?;
    setting("hpage_pmd_size")?.trim().parse().ok().filter(|&size| size <= 2 << 20)
}
