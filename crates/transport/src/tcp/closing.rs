//! Closing every socket for a checkpoint, and connecting again afterwards.
//!
//! Each stream is read to its end into the inbox, and the outbox keeps what the kernel has not taken. So the bytes go on
//! over the new connection where they stopped, even in the middle of a frame.

use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use super::Tcp;
use super::link::{Link, State};
use super::switchboard::News;
use crate::Closable;

impl Closable for Tcp {
    fn settle(&mut self) -> Result<(), String> {
        if self.links.values().any(|link| link.has_left) {
            return Err("it has begun to finalize".into());
        }
        while self.switchboard.is_calling() {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        self.door = None;
        for news in self.switchboard.news.collect() {
            match news {
                News::Connected(peer, stream, place) => {
                    self.links.entry(peer).or_insert_with(|| Link::new(peer)).state = State::Open(stream, place);
                }
                lost => self.switchboard.news.post(lost),
            }
        }
        self.switchboard.forget_connections();
        (self.hot, self.open) = (Vec::new(), 0);

        let mut closing = Vec::new();
        for link in self.links.values_mut() {
            link.watch(&self.epoll, false)?;
            if let Some(stream) = link.break_off() {
                stream.shutdown(Shutdown::Write)?;
                closing.push((stream, &mut link.inbox));
            }
        }
        for (stream, inbox) in closing {
            inbox.stock(&read_rest(&stream, self.settings.timeout)?);
        }
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<()> {
        self.door = Some(self.switchboard.open_door(&self.settings)?);
        let broken_off = self.links.values().filter(|link| matches!(link.state, State::Connecting));
        broken_off.for_each(|link| self.switchboard.call(link.peer));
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
