//! Open MPI's `.prof` files.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::CollPattern::{AllToAll, AllToOne, OneToAll};
use super::TrafficClass::{Collective, External, Internal, OneSidedReceived, OneSidedSent};
use super::monitor::BUCKETS;
use super::{Monitor, TrafficClass, TrafficCount};

impl Monitor {
    pub fn file_prefix(&self) -> String {
        self.output.lock().unwrap().1.clone()
    }

    pub fn set_file_prefix(&self, prefix: String) {
        self.keeps_freed.store(true, Relaxed);
        self.output.lock().unwrap().1 = prefix;
    }

    /// For a tool that has the files written when it chooses.
    pub fn cancel_output_at_finalize(&self) {
        self.keeps_freed.store(true, Relaxed);
        self.output.lock().unwrap().0 = 0;
    }

    /// Writes `PREFIX.RANK.prof`. If that fails, the counts go to standard error, after the cause.
    pub fn write_prof_file(&self) -> io::Result<()> {
        let (prefix, text) = (self.file_prefix(), self.to_string());
        let path = format!("{prefix}.{}.prof", self.me.0);
        let written = match prefix.is_empty() {
            true => Err(io::Error::other("pml_monitoring_filename is not set")),
            false => std::fs::write(&path, &text),
        };
        if let Err(cause) = &written {
            let _ = io::stderr().write_all(format!("ferry: cannot write {path}: {cause}\n{text}").as_bytes());
        }
        written
    }

    pub(crate) fn write_prof_at_finalize(&self) {
        let output = self.output.lock().unwrap().0;
        let _ = match output {
            0 => Ok(()),
            1 => io::stdout().write_all(self.to_string().as_bytes()),
            2 => io::stderr().write_all(self.to_string().as_bytes()),
            _ => self.write_prof_file(),
        };
    }
}

/// The text of a `.prof` file.
impl Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let me = self.me.0;
        let lines = |f: &mut fmt::Formatter, classes: &[(char, TrafficClass)]| {
            for peer in self.peers() {
                for &(letter, class) in classes.iter().filter(|(_, class)| self.shown(*class, peer).messages > 0) {
                    write!(f, "{letter}\t{me}\t{}\t{}", peer.0, self.shown(class, peer))?;
                    // One histogram covers both kinds of message, and goes on the peer's first line.
                    let is_first = self.shown(External, peer).messages == 0;
                    if class == External || (class == Internal && is_first) {
                        let both = |k| self.bucket(External, peer, k) + self.bucket(Internal, peer, k);
                        write!(f, "\t{}", commas((0..BUCKETS).map(both)))?;
                    }
                    writeln!(f)?;
                }
            }
            Ok(())
        };
        writeln!(f, "# POINT TO POINT")?;
        lines(f, &[('E', External)])?;
        lines(f, &[('I', Internal)])?;
        writeln!(f, "# OSC")?;
        lines(f, &[('S', OneSidedSent), ('R', OneSidedReceived)])?;
        writeln!(f, "# COLLECTIVES")?;
        lines(f, &[('C', Collective)])?;

        for record in self.comms.lock().unwrap().iter() {
            let name = record.name.lock().unwrap().replace(char::is_control, " ");
            let name = if name.is_empty() { "(no-name)" } else { &name };
            writeln!(f, "D\t{name}\tprocs: {}", commas(record.group.iter().map(|peer| peer.0)))?;
            for (label, pattern) in [("O2A", OneToAll), ("A2O", AllToOne), ("A2A", AllToAll)] {
                writeln!(f, "{label}\t{me}\t{}", record.tally(pattern))?;
            }
        }
        Ok(())
    }
}

impl Display for TrafficCount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes\t{} msgs sent", self.bytes, self.messages)
    }
}

fn commas(numbers: impl Iterator<Item: ToString>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}
