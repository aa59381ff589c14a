//! How Lustre deals a file out to its storage targets.

use std::fs::File;
use std::os::fd::AsRawFd;

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

pub const SUPER_MAGIC: i64 = 0x0bd0_0bd0;
/// Flags for `open` that mean nothing else for a plain file, and leave a new one without a layout.
pub const DELAY_CREATE: i32 = libc::O_NOCTTY | libc::O_ASYNC;

const SET_STRIPE: libc::Ioctl = libc::_IOW::<libc::c_long>(b'f' as u32, 154);
const PLAIN: u32 = 0x0bd1_0bd0;
const IN_POOL: u32 = 0x0bd3_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;
const STRIPE_GRAIN: u32 = 64 << 10;

/// In a request, 0 leaves the choice to the directory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Striping {
    pub size: u32,
    /// `u16::MAX` is all targets.
    pub count: u16,
}

/// `struct lov_user_md_v1`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PlainLayout {
    magic: u32,
    pattern: u32,
    object: [u32; 4],
    stripe_size: u32,
    stripe_count: u16,
    first_target: u16,
}

impl Striping {
    /// Gives a file that has no layout yet this one. It is only a hint, so a refusal is ignored.
    pub fn apply(self, file: &File) {
        let stripe_size = self.size.checked_next_multiple_of(STRIPE_GRAIN).unwrap_or(0);
        let mut layout = PlainLayout {
            magic: PLAIN,
            stripe_size,
            stripe_count: self.count,
            first_target: u16::MAX,
            ..Zeroable::zeroed()
        };
        // SAFETY: the request takes this structure.
        unsafe { libc::ioctl(file.as_raw_fd(), SET_STRIPE, &raw mut layout) };
    }

    pub fn of(file: &File) -> Option<Self> {
        let mut layout = vec![0_u8; 64 << 10];
        // SAFETY: it writes at most that many bytes.
        let len = unsafe {
            libc::fgetxattr(file.as_raw_fd(), c"lustre.lov".as_ptr(), layout.as_mut_ptr().cast(), layout.len())
        };
        Self::parse(layout.get(..usize::try_from(len).ok()?)?)
    }

    /// Of a composite layout the last component counts, since that holds most of a large file.
    fn parse(layout: &[u8]) -> Option<Self> {
        // In `struct lov_comp_md_v1`, the number of entries and the first of them; in an entry, where its layout lies.
        const COUNT_AT: usize = 14;
        const ENTRIES_AT: usize = 32;
        const ENTRY_BYTES: usize = 48;
        const OFFSET_AT: usize = 24;
        fn read<T: Pod>(bytes: &[u8], at: usize) -> Option<T> {
            bytes.get(at..at + size_of::<T>()).map(pod_read_unaligned)
        }
        let start = match read::<u32>(layout, 0)? {
            COMPOSITE => {
                let last = usize::from(read::<u16>(layout, COUNT_AT)?.checked_sub(1)?);
                read::<u32>(layout, ENTRIES_AT + last * ENTRY_BYTES + OFFSET_AT)? as usize
            }
            _ => 0,
        };
        let PlainLayout { magic, stripe_size: size, stripe_count: count, .. } = read(layout, start)?;
        (matches!(magic, PLAIN | IN_POOL) && size > 0).then_some(Self { size, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_layouts() {
        let plain =
            |stripe_count| PlainLayout { magic: PLAIN, stripe_size: 1 << 20, stripe_count, ..Zeroable::zeroed() };
        let mut composite = [&[0; 128][..], bytemuck::bytes_of(&[plain(1), plain(8)])].concat();
        composite[..4].copy_from_slice(&COMPOSITE.to_le_bytes());
        (composite[14], composite[56], composite[104]) = (2, 128, 160);
        assert_eq!(Striping::parse(&composite), Some(Striping { size: 1 << 20, count: 8 }));
        assert_eq!(Striping::parse(&composite[128..]), Some(Striping { size: 1 << 20, count: 1 }));
        ferry_fuzz::fuzz(&[composite], |layout| Striping::parse(layout).is_some());
    }
}
