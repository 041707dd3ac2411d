//! Gives the gauges of one scrape the same time.
//!
//! A process stamps each row as it writes it. Between two of those stamps one engine has its new level and
//! another its old one, which is a total that never was, and `min`, `max` or `last` could find it.
//!
//! A scrape begins after a pause, as [`begins_burst`] defines one. A sample takes the time of that beginning
//! if it is at most a second later, and its series has no other sample since then.

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::read::{Cursor, StoredSeries};
use finelog_model::time::SCRAPE_SPREAD_MS;
use finelog_series::begins_burst;

/// How many samples are read between two checkpoints.
pub const CHECKPOINT_SAMPLES: usize = 4096;

/// The times at which the scrapes of one process began, given all its `gauges`. `memory` grows to pay for them.
pub async fn scrape_starts(gauges: &[&StoredSeries], memory: &mut Reservation, budget: &Budget) -> Result<Vec<i64>> {
    let _cursors = budget.reserve(gauges.iter().map(|gauge| gauge.cursor_bytes()).sum())?;
    let mut walks = Vec::with_capacity(gauges.len());
    for gauge in gauges {
        walks.push(Box::new(WithPrevious { cursor: gauge.cursor(), previous: None }));
    }
    let (mut starts, mut paid_for) = (Vec::new(), 0);
    // The time of the samples that are being read, and the time of the last one before them.
    let (mut now, mut latest) = (None, None);
    for (nth, (time, previous)) in itertools::kmerge(walks).enumerate() {
        if nth.is_multiple_of(CHECKPOINT_SAMPLES) {
            memory.grow((starts.len() - paid_for) * size_of::<i64>())?;
            paid_for = starts.len();
            budget.checkpoint().await?;
        }
        if now != Some(time) {
            latest = now.replace(time);
        }
        if starts.last() != Some(&time) && latest.is_none_or(|latest| begins_burst(time, latest, previous.into_iter()))
        {
            starts.push(time);
        }
    }
    Ok(starts)
}

/// The time of each sample of a series, with the time of the one before it.
struct WithPrevious<'a> {
    cursor: Cursor<'a>,
    previous: Option<i64>,
}

impl Iterator for WithPrevious<'_> {
    type Item = (i64, Option<i64>);

    fn next(&mut self) -> Option<Self::Item> {
        let (time, _) = self.cursor.next()?;
        Some((time, self.previous.replace(time)))
    }
}

/// A gauge's samples at the times of their scrapes. The times stay in order, and apart.
pub struct Aligned<'a> {
    cursor: Cursor<'a>,
    /// The starts of the process's scrapes, from that of the last sample on. Without any, times are left as they are.
    starts: &'a [i64],
    /// The stored time of the last sample.
    previous: Option<i64>,
}

impl<'a> Aligned<'a> {
    pub fn new(gauge: &'a StoredSeries, starts: &'a [i64]) -> Self {
        Self { cursor: gauge.cursor(), starts, previous: None }
    }
}

impl Iterator for Aligned<'_> {
    type Item = (i64, f64);

    #[inline]
    fn next(&mut self) -> Option<(i64, f64)> {
        let (time, value) = self.cursor.next()?;
        self.starts = match self.starts {
            [] => return Some((time, value)),
            // Nearly always, a sample is in the very next scrape.
            [_, next, after, ..] if *next <= time && time < *after => &self.starts[1..],
            starts => &starts[starts.partition_point(|start| *start <= time).saturating_sub(1)..],
        };
        let (began, previous) = (*self.starts.first()?, self.previous.replace(time));
        let is_of_scrape = time - began <= SCRAPE_SPREAD_MS && previous.is_none_or(|previous| previous < began);
        Some((if is_of_scrape { began } else { time }, value))
    }
}
