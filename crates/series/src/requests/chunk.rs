//! The requests of one stored series in one part of a segment, a list for each of their numbers.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_vllm::requests::Number;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::body::Body;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RequestColumns {
    times: Vec<i64>,
    /// In the order of [`Number::ALL`], with NaN where a body has none.
    numbers: [Vec<f64>; 8],
    /// All ids, one after another, and where each ends.
    ids: String,
    id_ends: Vec<usize>,
    /// The rows of the failed requests, in order, with their errors.
    errors: Vec<(usize, Box<str>)>,
    error_bytes: usize,
}

/// Its requests are in order of their ends, and without repeats.
#[derive(Debug)]
pub struct RequestChunk {
    pub series: Arc<Series>,
    pub columns: RequestColumns,
}

/// One row of a chunk.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    columns: &'a RequestColumns,
    row: usize,
}

impl RequestColumns {
    pub fn add(&mut self, time: i64, json: &str) {
        let body = Body::read(json);
        self.push(time, body.numbers, &body.id, &body.error);
    }

    fn push(&mut self, time: i64, numbers: [f64; 8], id: &str, error: &str) {
        if !error.is_empty() {
            self.errors.push((self.times.len(), error.into()));
            self.error_bytes += size_of::<(usize, Box<str>)>() + error.len();
        }
        self.times.push(time);
        self.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
        self.ids.push_str(id);
        self.id_ends.push(self.ids.len());
    }

    pub fn bytes(&self) -> usize {
        self.times.len() * (size_of::<[f64; 8]>() + size_of::<i64>() + size_of::<usize>())
            + self.ids.len()
            + self.error_bytes
    }

    pub fn times(&self) -> &[i64] {
        &self.times
    }

    pub fn numbers(&self, number: Number) -> &[f64] {
        &self.numbers[number as usize]
    }

    pub fn get(&self, row: usize) -> Request<'_> {
        Request { columns: self, row }
    }

    pub fn within(&self, range: TimeRange) -> Range<usize> {
        let position = |time| self.times.partition_point(|own| *own < time);
        position(range.from())..position(range.to())
    }

    /// The rows of the failed requests among `rows`.
    pub fn failed(&self, rows: &Range<usize>) -> impl ExactSizeIterator<Item = usize> + use<'_> {
        let position = |row| self.errors.partition_point(|(own, _)| *own < row);
        self.errors[position(rows.start)..position(rows.end)].iter().map(|(row, _)| *row)
    }

    fn is_in_order_without_repeats(&self) -> bool {
        let is_distinct = |(_, rows): (i64, Range<usize>)| {
            let hashes = rows.map(|row| (self.get(row).id(), self.get(row).number(Number::Latency).to_bits()));
            hashes.sorted_unstable().tuple_windows().all(|(a, b)| a != b)
        };
        let mut end = 0;
        let ties = self.times.chunk_by(|a, b| a == b).map(|same| {
            end += same.len();
            (same[0], end - same.len()..end)
        });
        self.times.is_sorted() && ties.filter(|(_, rows)| rows.len() > 1).all(is_distinct)
    }
}

impl RequestChunk {
    pub fn new(series: Arc<Series>, mut columns: RequestColumns) -> Self {
        if !columns.is_in_order_without_repeats() {
            let (arrived, count) = (std::mem::take(&mut columns), |columns: &RequestColumns| columns.times.len());
            let rows = (0..count(&arrived)).map(|row| arrived.get(row)).sorted_by(Request::order);
            for request in rows.dedup_by(|a, b| a.order(b).is_eq()) {
                columns.push(request.time(), Number::ALL.map(|key| request.number(key)), request.id(), request.error());
            }
        }
        columns.numbers.iter_mut().for_each(Vec::shrink_to_fit);
        columns.times.shrink_to_fit();
        columns.ids.shrink_to_fit();
        columns.id_ends.shrink_to_fit();
        Self { series, columns }
    }

    pub fn heap_bytes(&self) -> usize {
        self.columns.bytes() + self.series.heap_bytes()
    }
}

impl<'a> Request<'a> {
    /// When it ended.
    #[inline]
    pub fn time(&self) -> i64 {
        self.columns.times[self.row]
    }

    /// NaN if it is not known.
    #[inline]
    pub fn number(&self, number: Number) -> f64 {
        self.columns.numbers(number)[self.row]
    }

    pub fn id(&self) -> &'a str {
        let ends = &self.columns.id_ends;
        &self.columns.ids[self.row.checked_sub(1).map_or(0, |before| ends[before])..ends[self.row]]
    }

    /// Empty unless it failed.
    pub fn error(&self) -> &'a str {
        let errors = &self.columns.errors;
        errors.binary_search_by_key(&self.row, |(row, _)| *row).map_or("", |position| &errors[position].1)
    }

    /// Orders requests by their ends and then by all else, so that one that was delivered twice compares equal.
    pub fn order(&self, other: &Self) -> Ordering {
        let numbers = |request: &Self| Number::ALL.map(|key| request.number(key).to_bits());
        let by_time = self.time().cmp(&other.time()).then_with(|| self.id().cmp(other.id()));
        by_time.then_with(|| (numbers(self), self.error()).cmp(&(numbers(other), other.error())))
    }
}
