//! Collective error handling: a call on a file that fails on one rank fails on all.

use crate::coll::Exchange;
use crate::{Class, Comm, Error, Result, ensure};

/// The blocking form of [`exchange_outcomes`], with no argument to compare.
pub(super) fn agree<T>(comm: &Comm, outcome: Result<T>) -> Result<T> {
    agree_on(comm, outcome, "", 0)
}

/// The blocking form of [`exchange_outcomes`].
pub(super) fn agree_on<T>(comm: &Comm, outcome: Result<T>, what: &str, value: i64) -> Result<T> {
    comm.engine().block_on(comm.lane(), exchange_outcomes(Exchange::new(comm), outcome, what, value))
}

/// A barrier that fails on all ranks if any has failed, or if they differ in `value`, the argument called `what`.
/// A rank keeps its own error, or else gets that of the lowest rank that has one.
pub async fn exchange_outcomes<T>(exchange: Exchange<'_>, outcome: Result<T>, what: &str, value: i64) -> Result<T> {
    let own = vec![if outcome.is_ok() { i64::MAX } else { exchange.comm.rank() as i64 }, value, !value];
    let least = exchange.least(own).await?;
    let (first_failed, lowest, highest) = (least[0], least[1], !least[2]);
    if first_failed < i64::MAX {
        let own = outcome.as_ref().err().cloned().map(Err);
        let first = exchange.broadcast_outcome(own, first_failed as i32).await?;
        let located =
            |it: Error| Error::new(it.class(), format!("on rank {first_failed} of the file: {}", it.detail()));
        return outcome.and_then(|value| first.map(|_| value).map_err(located));
    }
    ensure!(lowest == highest, NotSame, "the ranks disagree on {what}: one has {lowest} and another {highest}");
    outcome
}

/// Collective under `--check`, for an argument in which other MPIs let the ranks differ.
pub(super) fn tolerate_difference(comm: &Comm, what: &str, value: i64) -> Result<()> {
    match comm.process().is_checking().then(|| agree_on(comm, Ok(()), what, value)) {
        Some(Err(error)) if error.class() == Class::NotSame => comm.process().tolerate(|| error),
        outcome => outcome.unwrap_or(Ok(())),
    }
}
