//! How a layout's runs follow one another, which matters when it is a view of a file.

use crate::layout::{Layout, LayoutPart};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Succession {
    /// Each run starts after the one before has ended.
    #[default]
    Ascending,
    /// No run starts before the one before, but some share bytes.
    Overlapping,
    Unordered,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunPattern {
    pub succession: Succession,
    pub runs: usize,
    first_start: isize,
    last_start: isize,
    last_end: isize,
}

impl Layout {
    /// The pattern of one element, in time proportional to its description.
    pub fn pattern(&self) -> RunPattern {
        // For each part, the pattern of its list as far as that part.
        let mut prefixes = Vec::<RunPattern>::with_capacity(self.parts.len());
        for part in &self.parts {
            let own = RunPattern::of(part, &prefixes);
            prefixes.push(prefixes.last().filter(|_| part.start > 0).map_or(own, |before| before.then(own)));
        }
        RunPattern::of(&self.element, &prefixes)
    }
}

impl RunPattern {
    fn of(part: &LayoutPart, prefixes: &[Self]) -> Self {
        let run = Self { runs: 1, last_end: part.len as isize, ..Self::default() };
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
