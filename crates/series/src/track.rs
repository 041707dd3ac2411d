//! A series' samples in one query's scan, each marked with how it counts.

use std::ops::Range;
use std::sync::Arc;

use finelog_model::chunk::Samples;
use finelog_model::series::{SampleType, Series};
use finelog_model::time::TimeRange;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The first sample, or the first after a reset: its value is work done, but not a delta.
    Fresh,
    /// Follows on from the sample before.
    Counted,
    /// Part of an incomplete scrape.
    Skipped,
}

/// The unpacked samples of one series. Its three lists have one length.
///
/// A histogram's samples have the time of their scrape, so its components often share `times` and `states`.
#[derive(Debug)]
pub struct Track {
    pub series: Arc<Series>,
    pub times: Arc<Vec<i64>>,
    pub values: Vec<f64>,
    pub states: Arc<Vec<State>>,
}

/// One row of `telemetry_deltas`.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub time: i64,
    pub previous_time: Option<i64>,
    pub value: f64,
    pub delta: Option<f64>,
    pub increment: Option<f64>,
    pub is_skipped: bool,
}

impl Track {
    /// The track of any series but a histogram's component.
    pub(super) fn of_series(series: Arc<Series>, samples: Samples) -> Self {
        let Samples { times, values, .. } = samples;
        let resets = series.sample_type == SampleType::Counter;
        let later = values.iter().zip(values.iter().skip(1));
        let later = later.map(|(before, after)| if resets && after < before { State::Fresh } else { State::Counted });
        let states = std::iter::once(State::Fresh).chain(later).take(values.len()).collect();
        Self { series, times: Arc::new(times), values, states: Arc::new(states) }
    }

    /// The positions of the samples in `range`.
    pub fn within(&self, range: TimeRange) -> Range<usize> {
        let position = |time| self.times.partition_point(|sample| *sample < time);
        position(range.from())..position(range.to())
    }

    #[inline]
    pub fn samples(&self) -> impl Iterator<Item = Sample> + '_ {
        let sample_type = self.series.sample_type;
        let mut previous: Option<(i64, f64)> = None;
        itertools::izip!(self.times.iter(), &self.values, self.states.iter()).map(move |(&time, &value, &state)| {
            let is_skipped = state == State::Skipped;
            let before = if is_skipped { None } else { previous.replace((time, value)) };
            let delta = match (sample_type, state) {
                (SampleType::Delta, _) => Some(value),
                (SampleType::Counter | SampleType::Component, State::Counted) => {
                    before.map(|(_, before)| value - before)
                }
                _ => None,
            };
            let is_total = matches!(sample_type, SampleType::Counter | SampleType::Component);
            let increment = if is_total && state == State::Fresh { Some(value) } else { delta };
            Sample { time, previous_time: before.map(|(time, _)| time), value, delta, increment, is_skipped }
        })
    }
}
