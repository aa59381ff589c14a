//! How a layout's runs follow one another, which matters when it is a view of a file.

use super::layout::{Layout, Part};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Succession {
    /// Each run starts after the one before has ended.
    Ascending,
    /// No run starts before the one before, but some share bytes.
    Overlapping,
    Unordered,
}

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub succession: Succession,
    pub runs: usize,
    first_start: isize,
    last_start: isize,
    last_end: isize,
}

impl Layout {
    /// The pattern of one element, in time proportional to its description.
    pub fn pattern(&self) -> Pattern {
        // For each part, the pattern of its list as far as that part.
        let mut prefixes = Vec::<Pattern>::with_capacity(self.parts.len());
        for part in &self.parts {
            let own = Pattern::of(part, &prefixes);
            prefixes.push(prefixes.last().filter(|_| part.start > 0).map_or(own, |before| before.then(own)));
        }
        Pattern::of(&self.element, &prefixes)
    }
}

impl Pattern {
    fn of(part: &Part, prefixes: &[Self]) -> Self {
        let run = Self {
            succession: Succession::Ascending,
            runs: 1,
            first_start: 0,
            last_start: 0,
            last_end: part.len as isize,
        };
        let item = if part.is_run() { run } else { prefixes[part.list().end - 1] };
        let (first, last) = (item.moved(part.at(0)), item.moved(part.at(part.count - 1)));
        let succession = if part.count > 1 { first.then(item.moved(part.at(1))).succession } else { item.succession };
        Self { succession, runs: item.runs * part.count, first_start: first.first_start, ..last }
    }

    fn then(self, next: Self) -> Self {
        let seam = match next.first_start {
            start if start >= self.last_end => Succession::Ascending,
            start if start >= self.last_start => Succession::Overlapping,
            _ => Succession::Unordered,
        };
        let succession = seam.max(self.succession).max(next.succession);
        Self { succession, runs: self.runs + next.runs, first_start: self.first_start, ..next }
    }

    fn moved(self, by: isize) -> Self {
        let [first_start, last_start, last_end] =
            [self.first_start, self.last_start, self.last_end].map(|at| at.wrapping_add(by));
        Self { first_start, last_start, last_end, ..self }
    }
}
