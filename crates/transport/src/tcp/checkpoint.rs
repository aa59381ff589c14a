//! Closing every socket for a checkpoint, and connecting again afterwards.
//!
//! Each stream is read to its end into the receive buffer, and the send queue keeps what the kernel has not taken. So
//! the bytes go on over the new connection where they stopped, even in the middle of a frame.

use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::Tcp;
use super::connection::{ConnectionState, TcpConnection};
use super::manager::ConnectionEvent;
use crate::Closable;

impl Closable for Tcp {
    fn quiesce(&mut self) -> io::Result<bool> {
        if self.connections.values().any(|connection| connection.sent_close) {
            return Err(failure!("it has begun to finalize"));
        }
        Ok(!self.manager.pool.is_running())
    }

    fn close(&mut self) -> io::Result<()> {
        self.listener = None;
        for event in self.manager.events.drain() {
            match event {
                ConnectionEvent::Connected(peer, stream, place) => {
                    let connection = self.connections.entry(peer).or_insert_with(|| TcpConnection::new(peer));
                    connection.state = ConnectionState::Open(stream, place);
                }
                lost => self.manager.events.post(lost),
            }
        }
        self.manager.forget_connections();
        (self.hot, self.open) = (Vec::new(), 0);

        let mut streams = Vec::new();
        for connection in self.connections.values_mut() {
            connection.watch(&self.epoll, false)?;
            if let Some(stream) = connection.detach() {
                stream.shutdown(Shutdown::Write)?;
                streams.push((stream, &mut connection.recv_buffer));
            }
        }
        for (stream, recv_buffer) in streams {
            recv_buffer.feed(&read_rest(&stream, self.manager.settings.timeout)?);
        }
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<()> {
        self.listener = Some(self.manager.listen()?);
        let is_detached = |connection: &&TcpConnection| matches!(connection.state, ConnectionState::Connecting);
        self.connections.values().filter(is_detached).for_each(|connection| self.manager.connect_to(connection.peer));
        Ok(())
    }
}

fn read_rest(mut stream: &TcpStream, timeout: Duration) -> io::Result<Vec<u8>> {
    let mut rest = Vec::new();
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.read_to_end(&mut rest)?;
    Ok(rest)
}
