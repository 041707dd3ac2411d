//! Scheduler steps: the `iteration` events, with the numbers of their bodies.

mod body;

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::sync::Arc;

use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_vllm::log::iteration::LoggedStep;
use serde::{Deserialize, Serialize};

/// The service, kind and name of a step's row.
pub const STEP_ROW: [&str; 3] = ["vllm", "event", "iteration"];

/// The keys of a body between `index` and `elapsed_ms`.
pub const COUNTS: [&str; 4] = ["prefill_requests", "prefill_tokens", "decode_requests", "decode_tokens"];

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SchedulerStep {
    pub time: i64,
    /// The index, the counts and the elapsed time. NaN where the body has none.
    numbers: [f64; 6],
}

impl SchedulerStep {
    pub fn new(time: i64, body: &str) -> Self {
        Self { time, numbers: body::numbers(body) }
    }

    pub(crate) fn logged(time: i64, step: LoggedStep) -> Self {
        let LoggedStep { index, prefill_requests, prefill_tokens, decode_requests, decode_tokens, elapsed_ms } = step;
        let [a, b, c, d, e] =
            [index, prefill_requests, prefill_tokens, decode_requests, decode_tokens].map(|own| own as f64);
        Self { time, numbers: [a, b, c, d, e, elapsed_ms.map_or(f64::NAN, |ms| ms + 0.0)] }
    }

    /// Equal for two steps with the same numbers.
    pub(crate) fn fingerprint(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self.numbers.map(f64::to_bits))
    }

    /// The index at place 0, then the [`COUNTS`], and then the elapsed time.
    #[inline]
    pub fn number(&self, place: usize) -> Option<f64> {
        self.numbers.get(place).copied().filter(|number| !number.is_nan())
    }

    #[inline]
    pub fn index(&self) -> Option<i64> {
        self.number(0).map(|index| index as i64)
    }

    /// The numbers of requests in prefill and in decode. NaN where the body has none.
    #[inline]
    pub fn requests(&self) -> [f64; 2] {
        [self.numbers[1], self.numbers[3]]
    }

    /// The [`COUNTS`], with zero where the body has none.
    #[inline]
    pub fn counts(&self) -> [f64; 4] {
        [1, 2, 3, 4].map(|place| self.number(place).unwrap_or(0.0))
    }

    #[inline]
    pub fn prefill_tokens(&self) -> Option<f64> {
        self.number(2)
    }

    #[inline]
    pub fn elapsed_ms(&self) -> Option<f64> {
        self.number(5)
    }

    /// Orders steps by time and then by their numbers, so that a step that was delivered twice compares equal.
    pub fn order(&self, other: &Self) -> Ordering {
        let orders = || self.numbers.iter().zip(&other.numbers).map(|(a, b)| a.total_cmp(b));
        self.time.cmp(&other.time).then_with(|| orders().find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
    }
}

/// The steps of one stored series in one part of a segment, in order and without repeats.
#[derive(Debug)]
pub struct StepChunk {
    pub series: Arc<Series>,
    pub(crate) steps: Arc<[SchedulerStep]>,
}

/// Sorts `steps`, and removes repeats.
pub(crate) fn in_order(mut steps: Vec<SchedulerStep>) -> Arc<[SchedulerStep]> {
    steps.sort_by(SchedulerStep::order);
    steps.dedup_by(|a, b| a.order(b).is_eq());
    steps.into()
}

impl StepChunk {
    pub fn new(series: Arc<Series>, steps: Vec<SchedulerStep>) -> Self {
        Self::sharing(series, in_order(steps))
    }

    /// `steps` are [`in_order`] already.
    pub(crate) fn sharing(series: Arc<Series>, steps: Arc<[SchedulerStep]>) -> Self {
        Self { series, steps }
    }

    pub fn within(&self, range: TimeRange) -> &[SchedulerStep] {
        let position = |time| self.steps.partition_point(|step| step.time < time);
        &self.steps[position(range.from())..position(range.to())]
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.steps) + self.series.heap_bytes()
    }
}
