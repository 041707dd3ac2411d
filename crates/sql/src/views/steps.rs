//! The rows of `scheduler_steps`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::DataType::{self, Float64, Int64};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::StoreReader;
use finelog_series::steps::{COUNTS, SchedulerStep, StepChunk};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::provider::{Definition, NumberedRows, Units};

#[derive(Debug)]
pub struct StepsView {
    pub reader: StoreReader,
    pub budget: Budget,
    pub range: TimeRange,
}

impl Definition for StepsView {
    /// The chunks of one engine, among which a step may be repeated.
    type Unit = Vec<Arc<StepChunk>>;
    type Row = SchedulerStep;

    const ROW_COLUMNS: &[(&str, DataType)] = &[
        ("timestamp_ms", Int64),
        ("step_index", Int64),
        (COUNTS[0], Int64),
        (COUNTS[1], Int64),
        (COUNTS[2], Int64),
        (COUNTS[3], Int64),
        ("elapsed_ms", Float64),
    ];
    const IS_OF_METRICS: bool = false;

    fn units(
        &self,
        _names: Option<BTreeSet<String>>,
        jobs: Option<BTreeSet<String>>,
    ) -> BoxFuture<'_, Units<Self::Unit>> {
        async move {
            let (mut chunks, memory) = self.reader.steps(jobs, self.range, &self.budget).await?;
            chunks.sort_by(|a, b| labels(&a.series).cmp(&labels(&b.series)));
            let mut engines = BTreeMap::<_, Self::Unit>::new();
            for chunk in &chunks {
                let series = &chunk.series;
                let engine = (&series.cluster, series.json_label("job_id"), &series.replica);
                engines.entry(engine).or_default().push(Arc::clone(chunk));
            }
            Ok((engines.into_values().collect(), memory))
        }
        .boxed()
    }

    fn series(chunks: &Self::Unit) -> impl Iterator<Item = &Arc<Series>> {
        chunks.iter().map(|chunk| &chunk.series)
    }

    fn rows(&self, chunks: &Self::Unit, numbers: &[Option<u32>]) -> Result<NumberedRows<SchedulerStep>> {
        let wanted =
            || chunks.iter().zip(numbers).filter_map(|(chunk, number)| Some(((*number)?, chunk.within(self.range))));
        let count: usize = wanted().map(|(_, steps)| steps.len()).sum();
        // Sorting takes half as much again.
        let memory = self.budget.reserve(count * size_of::<(u32, SchedulerStep)>() * 3 / 2)?;
        let mut steps = Vec::with_capacity(count);
        steps.extend(wanted().flat_map(|(number, steps)| steps.iter().map(move |step| (number, *step))));
        // Stable, so that a repeat keeps the least of its labels.
        steps.sort_by(|(_, a), (_, b)| a.order(b));
        steps.dedup_by(|(_, a), (_, b)| a.order(b).is_eq());
        Ok((Box::new(steps.into_iter()), memory))
    }

    fn column<'a>(index: usize, steps: impl Iterator<Item = &'a SchedulerStep>) -> ArrayRef {
        match index {
            0 => Arc::new(Int64Array::from_iter_values(steps.map(|step| step.time))),
            1..=5 => {
                Arc::new(steps.map(|step| step.number(index - 1).map(|count| count as i64)).collect::<Int64Array>())
            }
            _ => Arc::new(steps.map(|step| step.number(index - 1)).collect::<Float64Array>()),
        }
    }
}

fn labels(series: &Series) -> (&str, &str) {
    (&series.resource_json, &series.attributes_json)
}
