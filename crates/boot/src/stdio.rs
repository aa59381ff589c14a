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
    static mut BUFFER: [u8; SIZE] = [0; SIZE];
    // SAFETY: glibc lets a stream change its buffer at any time, and flushes it first. Only the stream uses the new one.
    unsafe {
        match buffering {
            Buffering::None => libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0),
            // With its old buffer, a stream that has been used would go on filling it in `puts` and `putchar`.
            Buffering::Default | Buffering::Lines if __fbufsize(stdout) != 1 => {
                libc::setvbuf(stdout, (&raw mut BUFFER).cast(), libc::_IOLBF, SIZE)
            }
            _ => 0,
        }
    };
}
