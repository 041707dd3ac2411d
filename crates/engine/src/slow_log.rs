//! Logs the requests that take long, however they end.

use std::fmt::Display;
use std::time::{Duration, Instant};

use finelog_model::budget::{Budget, Counted};
use finelog_model::error::Result;

/// A request is slow after this long, or after half of its time limit if that is less.
const SLOW: Duration = Duration::from_secs(5);

/// Writes its line when it is dropped, so that a request that is cancelled is logged too.
pub struct SlowLog<'a> {
    subject: &'a (dyn Display + Sync),
    budget: &'a Budget,
    asked: Instant,
    admitted: Option<Instant>,
    outcome: String,
}

impl<'a> SlowLog<'a> {
    pub fn new(subject: &'a (dyn Display + Sync), budget: &'a Budget) -> Self {
        Self { subject, budget, asked: Instant::now(), admitted: None, outcome: "cancelled".into() }
    }

    pub fn admitted(&mut self) {
        self.admitted = Some(Instant::now());
    }

    pub fn ended<T>(&mut self, outcome: &Result<T>) {
        self.outcome = outcome.as_ref().map_or_else(ToString::to_string, |_| "answered".into());
    }
}

impl Drop for SlowLog<'_> {
    fn drop(&mut self) {
        let (took, usage) = (self.asked.elapsed(), self.budget.usage());
        if took < SLOW.min(self.budget.limits().timeout / 2) {
            return;
        }
        tracing::info!(
            query = %self.subject,
            outcome = self.outcome,
            took_ms = took.as_millis() as u64,
            waited_ms = self.admitted.map_or(took, |admitted| admitted - self.asked).as_millis() as u64,
            read_bytes = usage.get(Counted::BytesRead),
            cache_misses = usage.get(Counted::CacheMisses),
            peak_bytes = self.budget.peak_bytes(),
            "slow query"
        );
    }
}
