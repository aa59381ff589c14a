//! Stacks as people read them.

use ferry_boot::stack::{Position, StackFrame};

use crate::words::printable;

const MOST_LINES: usize = 12;
const MOST_PLACES: usize = 3;

/// A line for each frame: `at halo.c:24 in exchange`, and then `from main.c:138 in main`. A recursion is shown once.
/// Where some frames have source lines, a library without any shows only the innermost frame and the one that entered it.
pub fn lines(stack: &[StackFrame]) -> Vec<String> {
    let describe = |run: &[StackFrame]| match run.len() {
        1 => place(&run[0]),
        count => format!("{} ({count} times)", place(&run[0])),
    };
    let has_lines = stack.iter().any(StackFrame::has_line);
    let is_inner =
        |at: usize| !stack[at].has_line() && stack.get(at + 1).is_some_and(|outer| outer.file == stack[at].file);
    let stack = Vec::from_iter(
        (0..stack.len()).filter(|&at| at == 0 || !has_lines || !is_inner(at)).map(|at| stack[at].clone()),
    );
    let mut places = Vec::from_iter(stack.chunk_by(|inner, outer| inner == outer).map(describe));
    if places.len() > MOST_LINES {
        let middle = MOST_LINES * 2 / 3..places.len() - MOST_LINES / 3;
        places.splice(middle.clone(), [format!("... {} more", middle.len())]);
    }
    let lead = |index| if index == 0 { "at" } else { "from" };
    places.iter().enumerate().map(|(index, place)| format!("{} {place}", lead(index))).collect()
}

/// The few frames that say where a call was made. A library without source lines has only its innermost.
pub fn places(stack: &[StackFrame]) -> Vec<String> {
    let has_lines = stack.iter().any(StackFrame::has_line);
    let telling = stack.iter().enumerate().filter(|(index, frame)| *index == 0 || frame.has_line() || !has_lines);
    telling.take(MOST_PLACES).map(|(_, frame)| place(frame)).collect()
}

/// Such as `at halo.c:24 in exchange, from main.c:138 in main`.
pub fn summary(stack: &[StackFrame]) -> Option<String> {
    (!stack.is_empty()).then(|| format!("at {}", places(stack).join(", from ")))
}

pub fn place(StackFrame { file, position, function }: &StackFrame) -> String {
    let file = file.file_name().unwrap_or_default().display();
    printable(&match (position, &**function) {
        (Position::Line(line), "") => format!("{file}:{line}"),
        (Position::Line(line), _) => format!("{file}:{line} in {function}"),
        (Position::Offset(offset), "") => format!("{file}+{offset:#x}"),
        (Position::Offset(offset), _) => format!("{file}+{offset:#x} in {function}"),
    })
}
