//! `ferry status` and `ferry top`, and the control socket on which an `mpirun` answers them, for its own user only.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use ferry_boot::wire;

use super::proctable::ProcTable;
use super::{Report, top};
use crate::process::public_id;

const SOCKET_PREFIX: &str = "ferry-mpirun-";
/// How long either side waits for the other. Reading a large program's source lines takes a while.
const TIMEOUT: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct JobQuery {
    /// The process id of the job's mpirun; by default, your only job on this host
    pid: Option<u32>,
}

impl JobQuery {
    pub fn status(self) -> Result<ExitCode> {
        io::stdout().write_all(ask(self.find()?, "status")?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    /// Redraws a terminal until the job ends. Anything else gets the table once.
    pub fn top(self) -> Result<ExitCode> {
        let (pid, mut stdout) = (self.find()?, io::stdout());
        if !stdout.is_terminal() {
            stdout.write_all(ask(pid, &format!("top {}", usize::MAX))?.as_bytes())?;
            return Ok(ExitCode::SUCCESS);
        }
        let height =
            || rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_row).filter(|&rows| rows > 0);
        while let Ok(table) = ask(pid, &format!("top {}", height().unwrap_or(24) - 1)) {
            // Home, each line without wrapping and cleared to its end, and then the rest of the screen.
            write!(stdout, "\x1b[H\x1b[?7l{}\x1b[?7h\x1b[J", table.replace('\n', "\x1b[K\n"))?;
            stdout.flush()?;
            thread::sleep(REFRESH);
        }
        writeln!(stdout, "The job has ended.")?;
        Ok(ExitCode::SUCCESS)
    }

    fn find(&self) -> Result<u32> {
        if let Some(pid) = self.pid {
            return Ok(pid);
        }
        let sockets = fs::read("/proc/net/unix").context("cannot list this host's sockets")?;
        let sockets = String::from_utf8_lossy(&sockets);
        let named = sockets.lines().filter_map(|line| line.split_once(&format!(" @{SOCKET_PREFIX}"))?.1.parse().ok());
        let mut pids: Vec<u32> = named.filter(|&pid| connect(pid).is_ok()).collect();
        pids.sort();
        pids.dedup();
        match pids[..] {
            [pid] => Ok(pid),
            [] => bail!("no mpirun of yours is running on this host"),
            _ => bail!("you have several jobs; give the process id of one mpirun: {pids:?}"),
        }
    }
}

/// What the control socket's thread passes on to the head.
pub struct Requests {
    /// Takes a connection from `ferry checkpoint`.
    pub on_checkpoint: Box<dyn Fn(UnixStream) -> io::Result<()> + Send>,
    /// Takes the start of a report, and the channel for all of it.
    pub on_status: Box<dyn Fn(Report, mpsc::Sender<String>) + Send>,
}

/// Serves the control socket on a thread. If that cannot be set up, the job runs without it.
pub fn serve(proctable: Arc<Mutex<ProcTable>>, head: Requests) {
    let Ok(listener) = wire::listen(&format!("{SOCKET_PREFIX}{}", public_id())) else { return };
    let _ = ferry_system::spawn("control", move || {
        for socket in listener.incoming().map_while(Result::ok) {
            let _ = answer(&socket, &proctable, &head);
        }
    });
}

fn answer(socket: &UnixStream, proctable: &Mutex<ProcTable>, head: &Requests) -> io::Result<()> {
    wire::trusted_peer(socket)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    let mut question = String::new();
    BufReader::new(socket.take(64)).read_line(&mut question)?;
    let text = match question.split_whitespace().collect::<Vec<_>>()[..] {
        ["status"] => {
            let (processes, (asker, answer)) = (proctable.lock().unwrap().processes, mpsc::channel());
            let report = || Report::new(format!("mpirun {}: processes running: {processes}", public_id()));
            (head.on_status)(report(), asker);
            // The head may be stuck writing to a reader that has stopped.
            answer.recv_timeout(TIMEOUT / 2).unwrap_or_else(|_| report().with(&proctable.lock().unwrap()))
        }
        ["top", lines] => top::table(&proctable.lock().unwrap(), lines.parse().unwrap_or(usize::MAX)),
        ["checkpoint"] => return (head.on_checkpoint)(socket.try_clone()?),
        _ => return Ok(()),
    };
    wire::send_bytes(socket, text.as_bytes())
}

/// Puts a question to an `mpirun`, and returns the socket on which it answers.
pub fn call(pid: u32, question: &str) -> Result<UnixStream> {
    let socket = connect(pid).with_context(|| format!("process {pid} is not an mpirun of yours on this host"))?;
    wire::send_bytes(&socket, format!("{question}\n").as_bytes())?;
    Ok(socket)
}

fn ask(pid: u32, question: &str) -> Result<String> {
    let mut socket = call(pid, question)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer).with_context(|| format!("mpirun {pid} does not answer"))?;
    Ok(answer)
}

fn connect(pid: u32) -> io::Result<UnixStream> {
    wire::connect(&format!("{SOCKET_PREFIX}{pid}"))
}
