//! Open MPI's `.prof` files.

use std::fmt::{self, Display};
use std::io::{self, Write};

use super::monitor::BUCKETS;
use super::{Monitor, Pattern, Route, Tally};
use crate::Process;

impl Monitor {
    pub fn file_prefix(&self) -> String {
        self.output.lock().unwrap().1.clone()
    }

    pub fn set_file_prefix(&self, prefix: String) {
        self.output.lock().unwrap().1 = prefix;
    }

    pub fn cancel_output_at_finalize(&self) {
        self.output.lock().unwrap().0 = 0;
    }
}

impl Process {
    /// Writes `PREFIX.RANK.prof`. If that fails, the counts go to standard error, after the cause.
    pub fn write_prof_file(&self) -> io::Result<()> {
        let (prefix, text) = (self.tools.monitor.file_prefix(), Prof(self).to_string());
        let path = format!("{prefix}.{}.prof", self.job().rank());
        let written = match prefix.is_empty() {
            true => Err(io::Error::other("pml_monitoring_filename is not set")),
            false => std::fs::write(&path, &text),
        };
        if let Err(cause) = &written {
            let _ = io::stderr().write_all(format!("ferry: cannot write {path}: {cause}\n{text}").as_bytes());
        }
        written
    }

    pub(super) fn write_prof_at_finalize(&self) {
        let output = self.tools.monitor.output.lock().unwrap().0;
        let _ = match output {
            0 => Ok(()),
            1 => io::stdout().write_all(Prof(self).to_string().as_bytes()),
            2 => io::stderr().write_all(Prof(self).to_string().as_bytes()),
            _ => self.write_prof_file(),
        };
    }
}

struct Prof<'a>(&'a Process);

impl Display for Prof<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (monitor, me) = (&self.0.tools.monitor, self.0.job().rank());
        let lines = |f: &mut fmt::Formatter, routes: &[(char, Route)]| {
            for peer in monitor.peers() {
                for &(letter, route) in routes.iter().filter(|(_, route)| monitor.shown(*route, peer).messages > 0) {
                    write!(f, "{letter}\t{me}\t{}\t{}", peer.0, monitor.shown(route, peer))?;
                    // One histogram covers both kinds of message, and goes on the peer's first line.
                    let is_first = monitor.shown(Route::External, peer).messages == 0;
                    if route == Route::External || (route == Route::Internal && is_first) {
                        let both =
                            |k| monitor.bucket(Route::External, peer, k) + monitor.bucket(Route::Internal, peer, k);
                        write!(f, "\t{}", commas((0..BUCKETS).map(both)))?;
                    }
                    writeln!(f)?;
                }
            }
            Ok(())
        };
        writeln!(f, "# POINT TO POINT")?;
        lines(f, &[('E', Route::External)])?;
        lines(f, &[('I', Route::Internal)])?;
        writeln!(f, "# OSC")?;
        lines(f, &[('S', Route::OneSidedSent), ('R', Route::OneSidedReceived)])?;
        writeln!(f, "# COLLECTIVES")?;
        lines(f, &[('C', Route::Collective)])?;

        for comm in self.0.tools.communicators() {
            *comm.record().name.lock().unwrap() = comm.name();
        }
        for record in monitor.comms.lock().unwrap().iter() {
            let name = record.name.lock().unwrap().replace(char::is_control, " ");
            let name = if name.is_empty() { "(no-name)" } else { &name };
            writeln!(f, "D\t{name}\tprocs: {}", commas(record.group.iter().map(|peer| peer.0)))?;
            for (label, pattern) in [("O2A", Pattern::OneToAll), ("A2O", Pattern::AllToOne), ("A2A", Pattern::AllToAll)]
            {
                writeln!(f, "{label}\t{me}\t{}", record.tally(pattern))?;
            }
        }
        Ok(())
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes\t{} msgs sent", self.bytes, self.messages)
    }
}

fn commas(numbers: impl Iterator<Item: ToString>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}
