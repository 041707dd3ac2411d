//! Single requests: the `request` events, with what their bodies hold.

mod body;
mod chunk;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use chunk::{Request, RequestChunk, RequestColumns};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::time::TimeRange;
use finelog_vllm::requests::{Number, OBSERVER, Quantity};
use itertools::Itertools;

/// Neighbouring rows of a chunk.
#[derive(Debug, Clone)]
pub struct Slice {
    pub chunk: Arc<RequestChunk>,
    pub rows: Range<usize>,
}

impl Slice {
    pub fn times(&self) -> &[i64] {
        &self.chunk.columns.times()[self.rows.clone()]
    }

    pub fn numbers(&self, number: Number) -> &[f64] {
        &self.chunk.columns.numbers(number)[self.rows.clone()]
    }

    /// Each request's inputs of `quantity`.
    pub fn inputs(&self, quantity: Quantity) -> impl Iterator<Item = [f64; 2]> {
        let [first, second] = quantity.inputs().map(|number| self.numbers(number));
        first.iter().zip(second).map(|(first, second)| [*first, *second])
    }

    pub fn requests(&self) -> impl Iterator<Item = Request<'_>> {
        self.rows.clone().map(|row| self.chunk.columns.get(row))
    }

    /// It may be empty.
    pub fn within(&self, range: TimeRange) -> Self {
        let Range { start, end } = self.chunk.columns.within(range);
        let [start, end] = [start, end].map(|row| row.clamp(self.rows.start, self.rows.end));
        Self { chunk: Arc::clone(&self.chunk), rows: start..end }
    }

    /// The requests that failed.
    pub fn failures(&self) -> impl ExactSizeIterator<Item = Request<'_>> {
        self.chunk.columns.failed(&self.rows).map(|row| self.chunk.columns.get(row))
    }

    /// The stretches between the requests that failed.
    pub fn successes(&self) -> Vec<Self> {
        self.without(self.chunk.columns.failed(&self.rows))
    }

    /// `rows` ascend.
    fn without(&self, rows: impl Iterator<Item = usize>) -> Vec<Self> {
        let mut start = self.rows.start;
        let stretches = rows.chain([self.rows.end]).map(|end| std::mem::replace(&mut start, end + 1)..end);
        stretches.filter(|rows| !rows.is_empty()).map(|rows| Self { chunk: Arc::clone(&self.chunk), rows }).collect()
    }
}

/// Groups `chunks` by what a repeat has in common with its request: the cluster, the job, the replica and the observer.
///
/// Each group is in order of labels.
pub fn by_origin(mut chunks: Vec<Arc<RequestChunk>>) -> Vec<Vec<Arc<RequestChunk>>> {
    chunks.sort_by(|a, b| {
        (&a.series.resource_json, &a.series.attributes_json).cmp(&(&b.series.resource_json, &b.series.attributes_json))
    });
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for chunk in &chunks {
        let series = &chunk.series;
        let origin = (&series.cluster, series.json_label("job_id"), &series.replica, series.json_label(OBSERVER));
        groups.entry(origin).or_default().push(Arc::clone(chunk));
    }
    groups.into_values().collect()
}

/// The requests in `range` of one origin's chunks. Of a request and its repeats, that of the earliest chunk is kept.
///
/// Only the rows at times that several chunks share are compared.
pub fn distinct(chunks: &[Arc<RequestChunk>], range: TimeRange, budget: &Budget) -> Result<Vec<Slice>> {
    let whole = |chunk: &Arc<RequestChunk>| Slice { chunk: Arc::clone(chunk), rows: chunk.columns.within(range) };
    let slices = chunks.iter().map(whole).filter(|slice| !slice.rows.is_empty()).collect_vec();
    let span = |slice: &Slice| (slice.times()[0], slice.times()[slice.rows.len() - 1]);
    let by_start = slices.iter().map(span).zip(0_usize..).sorted().collect_vec();
    let (mut shared, mut memory, mut reached) = (Vec::new(), budget.reservation(), i64::MIN);
    for (position, &((_, last), number)) in by_start.iter().enumerate() {
        let (slice, next) = (&slices[number], by_start.get(position + 1).map_or(i64::MAX, |((first, _), _)| *first));
        let row_of = |count: usize| slice.rows.start + count;
        let head = row_of(slice.times().partition_point(|time| *time <= reached));
        let tail = row_of(slice.times().partition_point(|time| *time < next)).max(head);
        let rows = (slice.rows.start..head).chain(tail..slice.rows.end);
        memory.grow((slice.rows.len() - (tail - head)) * 2 * size_of::<(Request<'_>, usize, usize)>())?;
        shared.extend(rows.map(|row| (slice.chunk.columns.get(row), number, row)));
        reached = reached.max(last);
    }
    shared.sort_by(|a, b| a.0.order(&b.0).then(a.1.cmp(&b.1)));
    let repeats = shared.iter().tuple_windows().filter(|(a, b)| a.0.order(&b.0).is_eq());
    let mut repeats = repeats.map(|(_, (_, number, row))| (*number, *row)).into_group_map();
    let kept = |(number, slice): (usize, &Slice)| slice.without(repeats.remove(&number).into_iter().flatten().sorted());
    Ok(slices.iter().enumerate().flat_map(kept).collect())
}
