//! The rows of `telemetry_deltas`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::DataType::{self, Float64, Int64};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Definition;
use crate::error::Result;
use crate::series::{Producer, Sample, Selection, Series, SeriesCache, Track, gather};
use crate::store::Table;
use crate::time::TimeRange;

#[derive(Debug)]
pub struct Deltas {
    pub cache: Arc<SeriesCache>,
    pub table: Table,
    pub range: TimeRange,
    pub lookback_ms: i64,
}

impl Definition for Deltas {
    type Unit = Producer;
    type Row = Sample;

    const ROW_COLUMNS: &[(&str, DataType)] = &[
        ("timestamp_ms", Int64),
        ("previous_timestamp_ms", Int64),
        ("value", Float64),
        ("delta", Float64),
        ("increment", Float64),
    ];
    const IS_OF_METRICS: bool = true;

    fn units(
        &self,
        names: Option<BTreeSet<String>>,
        jobs: Option<BTreeSet<String>>,
    ) -> BoxFuture<'_, Result<Vec<Producer>>> {
        let (scan, selection) = (self.range.scan(self.lookback_ms), Selection::new(names.as_ref(), jobs));
        async move { Ok(gather(self.cache.runs(&self.table, scan, &selection, &|_| true).await?, scan)) }.boxed()
    }

    fn series(producer: &Producer) -> impl Iterator<Item = &Arc<Series>> {
        producer.series()
    }

    fn rows(&self, producer: Producer, numbers: Vec<Option<u32>>) -> super::Rows<Sample> {
        let range = self.range;
        let in_range = move |(track, number): (Track, u32)| {
            track.samples().filter(|sample| range.contains(sample.time)).map(|sample| (number, sample)).collect_vec()
        };
        let wanted = producer.tracks().into_iter().zip(numbers).filter_map(|(track, number)| Some((track, number?)));
        Box::new(wanted.flat_map(in_range))
    }

    fn column<'a>(index: usize, samples: impl Iterator<Item = &'a Sample>) -> ArrayRef {
        match index {
            0 => Arc::new(Int64Array::from_iter_values(samples.map(|sample| sample.time))),
            1 => Arc::new(samples.map(|sample| sample.previous_time).collect::<Int64Array>()),
            2 => Arc::new(Float64Array::from_iter_values(samples.map(|sample| sample.value))),
            3 => Arc::new(samples.map(|sample| sample.delta).collect::<Float64Array>()),
            _ => Arc::new(samples.map(|sample| sample.increment).collect::<Float64Array>()),
        }
    }
}
