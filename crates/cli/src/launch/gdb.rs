//! `mpirun --gdb`: each rank runs under a gdb of its own, and one prompt speaks to them all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IsTerminal};
use std::mem;
use std::time::{Duration, Instant};

use super::Head;
use super::ending::Cause;
use super::input;
use crate::inspect::units::rank_list;
use crate::mpirun::{GDB_PROMPT, ranks_named};
use crate::node::{RankCommand, RankId, Stream};

/// Output that comes this close together is merged, if its ranks have not finished their command.
const GATHERING: Duration = Duration::from_secs(1);
/// The prompt returns to ranks that have stopped, once the others have waited this long in MPI.
const LONG_WAIT: Duration = Duration::from_secs(2);
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

pub struct Console {
    size: u32,
    /// The ranks that commands go to.
    focus: BTreeSet<u32>,
    /// Those whose gdb is not at its prompt.
    busy: BTreeSet<u32>,
    /// What each has printed, and is not yet shown.
    answers: BTreeMap<u32, Vec<u8>>,
    first_unshown: Option<Instant>,
    /// When the latest command was given. `None` while the prompt is shown.
    commanded: Option<Instant>,
    typed: VecDeque<u8>,
    has_input_ended: bool,
    /// The lines of a command that has yet to end, and the blocks that are open in it.
    block: (String, Vec<Block>),
    /// Whether the latest command had several lines.
    was_block: bool,
}

/// The body of a command that goes on until a line `end`.
#[derive(PartialEq)]
enum Block {
    Commands,
    /// Python or prose, in which no line opens another block.
    Text,
}

impl Block {
    fn opened_by(line: &str) -> Option<Self> {
        let word = line.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it)).next()?;
        let abbreviates = |name: &str, shortest| word.len() >= shortest && name.starts_with(word);
        if matches!(line, "python" | "py") || abbreviates("document", 3) {
            return Some(Self::Text);
        }
        (matches!(word, "define" | "if" | "while") || abbreviates("commands", 4)).then_some(Self::Commands)
    }
}

impl Console {
    pub fn new(size: u32) -> Self {
        let (focus, busy, commanded) = ((0..size).collect(), (0..size).collect(), Some(Instant::now()));
        let (answers, first_unshown, typed, has_input_ended, block, was_block) = Default::default();
        Self { size, focus, busy, answers, first_unshown, commanded, typed, has_input_ended, block, was_block }
    }

    /// Whether to read standard input now, and when to be driven again.
    pub fn interest(&self) -> (bool, Option<Instant>) {
        let wants_input = self.commanded.is_none() && !self.has_input_ended && !input::in_background();
        (wants_input, Some(Instant::now() + REVIEW_INTERVAL))
    }

    pub fn read_input(&mut self) {
        if let Some(chunk) = input::read_chunk() {
            self.has_input_ended = chunk.is_empty();
            self.typed.extend(chunk);
        }
    }

    pub fn hear(&mut self, rank: u32, bytes: &[u8]) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let before_prompt = line.strip_suffix(b"\n").and_then(|line| line.strip_suffix(GDB_PROMPT.as_bytes()));
            if before_prompt.is_some() {
                self.busy.remove(&rank);
            }
            self.answers.entry(rank).or_default().extend(before_prompt.unwrap_or(line));
        }
        self.first_unshown.get_or_insert_with(Instant::now);
    }

    pub fn forget(&mut self, rank: u32) {
        self.busy.remove(&rank);
        self.focus.remove(&rank);
    }

    /// Each distinct answer once, after the ranks that gave it.
    fn take_answers(&mut self) -> String {
        let mut ranks_by_answer = BTreeMap::<_, Vec<_>>::new();
        for (rank, answer) in mem::take(&mut self.answers) {
            ranks_by_answer.entry(without_process_ids(&String::from_utf8_lossy(&answer))).or_default().push(rank);
        }
        let mut groups = Vec::from_iter(ranks_by_answer);
        groups.sort_by_key(|(_, ranks)| ranks[0]);
        self.first_unshown = None;
        let labelled = |(answer, ranks): (String, Vec<u32>)| {
            let label = rank_list(ranks);
            String::from_iter(
                answer
                    .lines()
                    .map(|line| if self.was_block { without_block_prompts(line) } else { line })
                    .filter(|line| !line.is_empty())
                    .map(|line| format!("[{label}] {line}\n")),
            )
        };
        groups.into_iter().map(labelled).collect()
    }

    /// The end of the input stands for `quit`.
    fn next_command(&mut self) -> Option<String> {
        loop {
            let end = self.typed.iter().position(|&byte| byte == b'\n').map(|newline| newline + 1);
            let line = match end.or(self.has_input_ended.then_some(self.typed.len()))? {
                0 => return Some("quit".into()),
                end => String::from_utf8_lossy(&Vec::from_iter(self.typed.drain(..end))).trim_end().to_owned(),
            };
            let (command, open) = &mut self.block;
            match line.trim_start() {
                "end" => drop(open.pop()),
                _ if open.last() == Some(&Block::Text) => {}
                line => open.extend(Block::opened_by(line)),
            }
            *command += &(line + "\n");
            if open.is_empty() {
                self.was_block = command.lines().count() > 1;
                return Some(mem::take(command));
            }
        }
    }
}

impl Head {
    /// Shows what is due, and passes on the commands that have been typed.
    pub(super) fn drive_console(&mut self) {
        let Some(mut console) = self.console.take() else { return };
        let has_answered = console.commanded.is_some_and(|since| self.has_all_answers(&console, since));
        if has_answered || console.first_unshown.is_some_and(|since| since.elapsed() >= GATHERING) {
            self.show(&console.take_answers());
        }
        if has_answered {
            if !console.busy.is_disjoint(&console.focus) {
                let ranks = rank_list(&console.busy & &console.focus);
                self.show(&format!("[{ranks}] running; `interrupt` or Ctrl-C stops them\n"));
            }
            self.prompt(&mut console);
        }
        while console.commanded.is_none()
            && let Some(command) = console.next_command()
        {
            if !io::stdin().is_terminal() {
                self.show(&format!("{}\n", command.trim_end()));
            }
            self.obey(&mut console, &command);
        }
        self.console = Some(console);
    }

    pub(super) fn interrupt_inferiors(&mut self, console: &mut Console) {
        for &rank in console.busy.intersection(&console.focus) {
            self.send_to(RankId { job: 0, rank }, RankCommand::Interrupt);
        }
        console.commanded = Some(Instant::now());
    }

    fn has_all_answers(&self, console: &Console, since: Instant) -> bool {
        let ranks = &self.inspector.proctable().ranks;
        let is_blocked = |&rank: &u32| {
            let wait = ranks.get(&RankId { job: 0, rank }).and_then(|rank| rank.wait());
            wait.is_some_and(|(_, length)| length.min(since.elapsed()) >= LONG_WAIT)
        };
        !self.ending.has_begun() && console.busy.intersection(&console.focus).all(is_blocked)
    }

    fn obey(&mut self, console: &mut Console, command: &str) {
        match Vec::from_iter(command.split_whitespace())[..] {
            ["q" | "quit" | "exit"] => {
                self.ending.fail(Cause::Other, 0, String::new());
                self.ending.kill();
            }
            ["interrupt"] => self.interrupt_inferiors(console),
            ["rank" | "ranks", list] => match ranks_named(list, console.size) {
                Ok(ranks) => console.focus = ranks,
                Err(error) => self.show(&format!("{error:#}\n")),
            },
            _ => {
                for rank in &console.focus - &console.busy {
                    self.send_to(RankId { job: 0, rank }, |id| RankCommand::Type(id, command.into()));
                    console.busy.insert(rank);
                }
            }
        }
        console.commanded = Some(Instant::now());
    }

    fn prompt(&mut self, console: &mut Console) {
        console.commanded = None;
        self.show(&format!("(gdb {}) ", rank_list(console.focus.iter().copied())));
    }

    fn show(&mut self, text: &str) {
        let _ = self.output.show(Stream::Out, text.as_bytes());
    }
}

/// gdb prints a `>` for each further line of a block, indented by its depth.
fn without_block_prompts(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start_matches(' ').strip_prefix('>') {
        line = rest;
    }
    line
}

/// As in `[Inferior 1 (process 123) exited normally]`, which is all that keeps such lines from being alike.
fn without_process_ids(answer: &str) -> String {
    let mut parts = answer.split(" (process ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| match part.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix(')') {
        Some(rest) => text + rest,
        None => text + " (process " + part,
    })
}
