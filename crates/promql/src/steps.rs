//! The times at which an expression is evaluated.

use finelog_model::error::{Error, Result};
use finelog_model::time::{MAX_TIME_MS, format_time};

/// The most steps of a query or a subquery. A column of so many takes 80 MB.
const MAX_STEPS: i64 = 10_000_000;

/// Evenly spaced times. Only a subquery can have none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Steps {
    start: i64,
    /// As it was asked for. The last step may be earlier.
    end: i64,
    /// Zero for an instant query.
    width: i64,
}

impl Steps {
    pub fn instant(time: i64) -> Result<Self> {
        Ok(Self { start: checked(time)?, end: time, width: 0 })
    }

    /// Both ends are included.
    pub fn range(start: i64, end: i64, width: i64) -> Result<Self> {
        if checked(end)? < checked(start)? {
            let (start, end) = (format_time(start), format_time(end));
            return Err(Error::invalid(format!("the end ({end}) is before the start ({start})")));
        }
        if !(1..=MAX_TIME_MS).contains(&width) {
            return Err(Error::invalid(format!("a step of {width} ms is out of range: use a duration such as 60s")));
        }
        Self { start, end, width }.limited()
    }

    /// The multiples of `width` in `(after, until]`.
    pub(crate) fn aligned(after: i64, until: i64, width: i64) -> Result<Self> {
        let start = checked(after)? - after.rem_euclid(width) + width;
        Self { start, end: checked(until)?, width }.limited()
    }

    fn limited(self) -> Result<Self> {
        match self.count() {
            count if count as i64 > MAX_STEPS => Err(Error::limit(format!(
                "the query or one of its subqueries has {count} steps, and the limit is {MAX_STEPS}: widen the step"
            ))),
            _ => Ok(self),
        }
    }

    pub fn count(self) -> usize {
        if self.end < self.start { 0 } else { ((self.end - self.start) / self.width.max(1) + 1) as usize }
    }

    pub fn start(self) -> i64 {
        self.start
    }

    pub fn end(self) -> i64 {
        self.end
    }

    pub(crate) fn width(self) -> i64 {
        self.width
    }

    pub(crate) fn is_instant(self) -> bool {
        self.width == 0
    }

    #[inline]
    pub(crate) fn time(self, nth: usize) -> i64 {
        self.start + nth as i64 * self.width
    }

    pub(crate) fn times(self) -> impl Iterator<Item = i64> {
        (0..self.count()).map(move |nth| self.time(nth))
    }
}

fn checked(time: i64) -> Result<i64> {
    match (-MAX_TIME_MS..=MAX_TIME_MS).contains(&time) {
        true => Ok(time),
        false => Err(Error::invalid(format!("the time {} s is out of range", time / 1000))),
    }
}
