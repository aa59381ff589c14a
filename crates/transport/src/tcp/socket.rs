//! The socket options and queries that the standard library lacks.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::net::sockopt;

/// Linux 6.15 and later: the longest pause between probes of a full window.
const TCP_RTO_MAX_MS: i32 = 44;

/// Prepares a connection to carry frames, and has the kernel probe it often enough for [`silence`].
pub fn tune(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    let pause = (timeout / 6).clamp(Duration::from_secs(1), Duration::from_secs(120));
    stream.set_nonblocking(true)?;
    sockopt::set_tcp_keepidle(stream, pause)?;
    sockopt::set_tcp_keepintvl(stream, pause)?;
    sockopt::set_tcp_keepcnt(stream, 127)?;
    sockopt::set_socket_keepalive(stream, true)?;
    // The rest only helps, and not every kernel has it.
    _ = set_option(stream, TCP_RTO_MAX_MS, pause.as_millis() as i32);
    if stream.peer_addr()?.ip().to_canonical().is_loopback() {
        // Loopback has no congestion, and a pacing algorithm such as BBR would only hold data back.
        _ = sockopt::set_tcp_congestion(stream, "reno");
    }
    Ok(())
}

/// How long the other host has left the kernel's packets unanswered.
///
/// `TCP_USER_TIMEOUT` would not do: it also gives up on a live rank that computes, or is stopped, while its window is full.
pub fn silence(stream: &TcpStream) -> Duration {
    // SAFETY: the structure holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let (fd, mut len) = (stream.as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes. A failure leaves zeros, which read as no silence.
    unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len) };
    if info.tcpi_retransmits.max(info.tcpi_probes) < 2 {
        return Duration::ZERO;
    }
    Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into())
}

/// How many bytes the other host has yet to acknowledge.
pub fn unacknowledged(stream: &TcpStream) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes as usize
}

pub fn set_option(socket: impl AsFd, option: i32, value: i32) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes of `value`.
    match unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, option, (&raw const value).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
