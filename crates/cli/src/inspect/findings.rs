//! The findings of `--check`: each once for each source line, and then their summary.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use ferry_boot::inspection::Finding;
use ferry_boot::stack::StackFrame;
use ferry_params::CheckKind;

use super::units;
use crate::node::RankId;
use crate::stacks::text;
use crate::words::printable;

/// Further findings are only counted.
const MOST_SHOWN: usize = 100;

#[derive(Default)]
pub struct Findings(HashMap<Key, Occurrences>);

/// A kind, a call and a place.
type Key = (CheckKind, String, String);

struct Occurrences {
    /// Among all findings.
    order: usize,
    ranks: BTreeSet<RankId>,
}

impl Findings {
    /// Returns what to print, if this is news.
    pub fn add(&mut self, id: RankId, who: &str, Finding { kind, call, detail, stack }: Finding) -> Option<String> {
        let place = stack.iter().find(|frame| StackFrame::has_line(frame)).or(stack.first()).map(text::place);
        let order = self.0.len();
        let heading = format!("ferry: {who}: {} fails the check of {kind}\n  {}", printable(&call), printable(&detail));
        let occurrences = self.0.entry((kind, call, place.unwrap_or_default()));
        occurrences.or_insert(Occurrences { order, ranks: BTreeSet::new() }).ranks.insert(id);
        let place = text::summary(&stack).map(|place| format!("\n  {place}"));
        (self.0.len() > order && order < MOST_SHOWN).then(|| heading + &place.unwrap_or_default())
    }

    pub fn summary(&self) -> Option<String> {
        let mut findings = Vec::from_iter(&self.0);
        findings.sort_by_key(|(_, occurrences)| occurrences.order);
        let mut text = format!("ferry: --check has {}:\n", units::plural(findings.len(), "finding"));
        for ((kind, call, place), Occurrences { ranks, .. }) in findings.iter().take(MOST_SHOWN) {
            let at = if place.is_empty() { "" } else { " at " };
            let ranks = units::ranks(&Vec::from_iter(BTreeSet::from_iter(ranks.iter().map(|id| id.rank))));
            let _ = writeln!(text, "  {kind:12}{}{at}{place}, on {ranks}", printable(call));
        }
        if findings.len() > MOST_SHOWN {
            let _ = writeln!(text, "  and {} more", findings.len() - MOST_SHOWN);
        }
        (!findings.is_empty())
            .then(|| text + "  To leave some out, use --check-ignore KIND or --check-ignore-library NAME.")
    }
}
