//! The times that a table covers, leaving out those that cannot be right.

use finelog_model::notice::{Code, Notice};
use finelog_model::time::{AbsurdTime, MAX_TIME_MS, TimeRange, now_ms};

use crate::segment::hull;

/// Gathers the first and the last of many times, keeping the plausible ones apart from the others.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    /// The first and the last time that is plausible.
    pub(crate) limits: (i64, i64),
    plausible: Option<(i64, i64)>,
    absurd: Option<(i64, i64)>,
}

impl Default for Span {
    fn default() -> Self {
        Self { limits: AbsurdTime::limits(now_ms()), plausible: None, absurd: None }
    }
}

impl Span {
    /// Adds the times of two rows. Returns whether these also account for any rows with times between them.
    pub fn add(&mut self, (first, last): (i64, i64)) -> bool {
        let (earliest, latest) = self.limits;
        for time in [first, last] {
            let kept = if (earliest..=latest).contains(&time) { &mut self.plausible } else { &mut self.absurd };
            *kept = hull(kept.iter().copied().chain([(time, time)]));
        }
        (earliest <= first && last <= latest) || last < earliest || first > latest
    }

    /// Adds all the times of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.plausible = hull(self.plausible.into_iter().chain(other.plausible));
        self.absurd = hull(self.absurd.into_iter().chain(other.absurd));
    }

    /// From the first plausible time to just after the last. Without any, it covers the times that there are.
    pub fn range(&self) -> Option<TimeRange> {
        let (first, last) = self.plausible.or(self.absurd)?;
        let [first, last] = [first, last].map(|time| time.clamp(-MAX_TIME_MS, MAX_TIME_MS - 1));
        TimeRange::new(first, last + 1).ok()
    }

    /// A warning, if some of these times of the table `table` are absurd.
    pub fn notice(&self, table: &str) -> Option<Notice> {
        let (least, greatest) = self.absurd?;
        let example = if greatest > self.limits.1 { greatest } else { least };
        let effect = if self.plausible.is_some() { " The default range leaves them out." } else { "" };
        let text = format!(
            "{table} has rows with a time before 2001 or more than a year from now, such as {example}.{effect} \
             Times count milliseconds since 1970: check the unit and the clock of whatever wrote them."
        );
        Some(Notice::new(Code::AbsurdTimes, text))
    }
}
