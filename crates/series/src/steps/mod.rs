//! Scheduler steps: the `iteration` events, with the numbers of their bodies.

mod body;

use std::cmp::Ordering;
use std::sync::Arc;

use finelog_model::series::Series;
use finelog_model::time::TimeRange;

/// The service, kind and name of a step's row.
pub const STEP_ROW: [&str; 3] = ["vllm", "event", "iteration"];

/// The keys of a body between `index` and `elapsed_ms`.
pub const COUNTS: [&str; 4] = ["prefill_requests", "prefill_tokens", "decode_requests", "decode_tokens"];

#[derive(Debug, Clone, Copy)]
pub struct SchedulerStep {
    pub time: i64,
    /// The index, the counts and the elapsed time. NaN where the body has none.
    numbers: [f64; 6],
}

impl SchedulerStep {
    pub fn new(time: i64, body: &str) -> Self {
        Self { time, numbers: body::numbers(body) }
    }

    /// The index at place 0, then the [`COUNTS`], and then the elapsed time.
    #[inline]
    pub fn number(&self, place: usize) -> Option<f64> {
        self.numbers.get(place).copied().filter(|number| !number.is_nan())
    }

    /// Orders steps by time and then by their numbers, so that a step that was delivered twice compares equal.
    pub fn order(&self, other: &Self) -> Ordering {
        let numbers = self.numbers.iter().zip(&other.numbers);
        numbers.fold(self.time.cmp(&other.time), |order, (a, b)| order.then_with(|| a.total_cmp(b)))
    }
}

/// The steps of one stored series in one part of a segment, in order.
#[derive(Debug)]
pub struct StepChunk {
    pub series: Arc<Series>,
    steps: Box<[SchedulerStep]>,
}

impl StepChunk {
    pub fn new(series: Arc<Series>, mut steps: Vec<SchedulerStep>) -> Self {
        steps.sort_by(SchedulerStep::order);
        Self { series, steps: steps.into() }
    }

    pub fn within(&self, range: TimeRange) -> &[SchedulerStep] {
        let position = |time| self.steps.partition_point(|step| step.time < time);
        &self.steps[position(range.from())..position(range.to())]
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.steps) + self.series.heap_bytes()
    }
}
