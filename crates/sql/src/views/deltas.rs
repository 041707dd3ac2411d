//! The rows of `telemetry_deltas`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::DataType::{self, Float64, Int64};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::{Selected, Selector, SeriesReader};
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::{Producer, Sample, StoreReader, Track, Tracks, gather};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::provider::{Definition, NumberedRows, Units};

#[derive(Debug)]
pub struct DeltasView {
    pub reader: StoreReader,
    pub budget: Budget,
    pub range: TimeRange,
    pub lookback_ms: i64,
}

impl Definition for DeltasView {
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

    fn units(&self, names: Option<BTreeSet<String>>, jobs: Option<BTreeSet<String>>) -> BoxFuture<'_, Units<Producer>> {
        let filters = Vec::from_iter(jobs.map(|jobs| Filter::one_of("job_id", jobs)));
        let selector = Selector::new(names, filters, self.range.scan(self.lookback_ms));
        async move {
            let Selected { series, memory } = self.reader.select(&selector, &self.budget).await?;
            Ok((gather(series, selector.range), memory))
        }
        .boxed()
    }

    fn series(producer: &Producer) -> impl Iterator<Item = &Arc<Series>> {
        producer.series()
    }

    fn rows(&self, producer: &Producer, numbers: &[Option<u32>]) -> Result<NumberedRows<Sample>> {
        let Tracks { tracks, mut memory } = producer.tracks(|_| true, &self.budget)?;
        // The rows of one track are made at a time.
        memory.grow(tracks.iter().map(|track| track.times.len()).max().unwrap_or(0) * size_of::<(u32, Sample)>())?;
        let range = self.range;
        let in_range = move |(track, number): (Track, u32)| {
            track.samples().filter(|sample| range.contains(sample.time)).map(|sample| (number, sample)).collect_vec()
        };
        let wanted = tracks.into_iter().zip(numbers.to_vec()).filter_map(|(track, number)| Some((track, number?)));
        Ok((Box::new(wanted.flat_map(in_range)), memory))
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
