//! Which times a selector or a subquery looks at, for each step.

use finelog_model::error::{Error, Result};
use finelog_model::time::{MAX_TIME_MS, TimeRange};

use crate::parse::Duration;
use crate::plan::{At, Shift};
use crate::steps::Steps;

/// The step of a subquery that names none. It is Prometheus's default evaluation interval.
const SUBQUERY_STEP_MS: i64 = 60_000;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    /// The steps of the whole query, to which `start()`, `end()` and `step()` refer.
    pub query: Steps,
    lookback_ms: i64,
}

/// For each step, the stretch of time that ends at the moment looked at. Its start is left out, and its end is not.
#[derive(Debug, Clone, Copy)]
pub struct Windows {
    first_end: i64,
    /// Zero under `@`.
    stride: i64,
    pub count: usize,
    pub width: i64,
}

impl Clock {
    pub fn new(query: Steps, lookback_ms: i64) -> Result<Self> {
        match (1..=MAX_TIME_MS).contains(&lookback_ms) {
            true => Ok(Self { query, lookback_ms }),
            false => Err(Error::invalid("the lookback must be longer than 0")),
        }
    }

    /// Without a `width`, they are those in which a series' latest sample is sought.
    pub fn windows(self, width: Option<&Duration>, shift: &Shift, steps: Steps) -> Result<Windows> {
        let (first, stride) = match shift.at {
            None => (steps.start(), steps.width()),
            Some(At::Start) => (self.query.start(), 0),
            Some(At::End) => (self.query.end(), 0),
            Some(At::Time(time)) => (time, 0),
        };
        let offset = shift.offset.as_ref().map_or(Ok(0), |offset| offset.ms(self.query))?;
        let width = width.map_or(Ok(self.lookback_ms), |width| width.positive_ms(self.query))?;
        Ok(Windows { first_end: first - offset, stride, count: steps.count(), width })
    }

    /// The steps of a subquery that is evaluated at `steps`.
    pub fn subquery(self, width: &Duration, step: Option<&Duration>, shift: &Shift, steps: Steps) -> Result<Steps> {
        let (after, until) = self.windows(Some(width), shift, steps)?.span().unwrap_or_default();
        Steps::aligned(after, until, step.map_or(Ok(SUBQUERY_STEP_MS), |step| step.positive_ms(self.query))?)
    }
}

impl Windows {
    #[inline]
    pub fn end(self, nth: usize) -> i64 {
        self.first_end + nth as i64 * self.stride
    }

    /// The start of the first and the end of the last.
    fn span(self) -> Option<(i64, i64)> {
        Some((self.first_end - self.width, self.end(self.count.checked_sub(1)?)))
    }

    /// All that they cover. `None` if no sample can lie there.
    pub fn range(self) -> Option<TimeRange> {
        let (after, until) = self.span()?;
        TimeRange::new((after + 1).max(-MAX_TIME_MS), (until + 1).min(MAX_TIME_MS)).ok()
    }

    /// For each window, the positions of the ascending `times` that lie in it.
    pub fn over(self, times: &[i64]) -> impl Iterator<Item = std::ops::Range<usize>> {
        let position_after = |time: i64| times.partition_point(|own| *own <= time);
        let (mut start, mut end) = (position_after(self.first_end - self.width), position_after(self.first_end));
        (0..self.count).map(move |nth| {
            let until = self.end(nth);
            while times.get(end).is_some_and(|time| *time <= until) {
                end += 1;
            }
            while times.get(start).is_some_and(|time| *time <= until - self.width) {
                start += 1;
            }
            start..end
        })
    }
}
