//! C holds back what it prints to a pipe, and would lose it when the job is ended.

use std::ptr;

use ferry_params::Buffering;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// A stream that the program has made unbuffered stays so.
pub fn buffer_output(buffering: Buffering) {
    const SIZE: usize = libc::BUFSIZ as usize;
    // SAFETY: glibc lets a stream change its buffer at any time, and flushes it first. The new one is never freed.
    unsafe {
        match buffering {
            Buffering::None => libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0),
            // With its old buffer, a stream that has been used would go on filling it in `puts` and `putchar`.
            Buffering::Default | Buffering::Lines if __fbufsize(stdout) != 1 => {
                libc::setvbuf(stdout, libc::malloc(SIZE).cast(), libc::_IOLBF, SIZE)
            }
            _ => 0,
        }
    };
}
