//! The rows of `scheduler_steps`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::DataType::{self, Float64, Int64};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Definition;
use crate::error::Result;
use crate::series::steps::{COUNTS, Step, StepRun};
use crate::series::{Series, SeriesCache};
use crate::store::Table;
use crate::time::TimeRange;

#[derive(Debug)]
pub struct Steps {
    pub cache: Arc<SeriesCache>,
    pub table: Table,
    pub range: TimeRange,
}

impl Definition for Steps {
    /// One engine's, among which a step may be repeated.
    type Unit = Vec<Arc<StepRun>>;
    type Row = Step;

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
    ) -> BoxFuture<'_, Result<Vec<Self::Unit>>> {
        async move {
            let mut runs = self.cache.steps(&self.table, self.range, jobs).await?;
            runs.sort_by(|a, b| labels(&a.series).cmp(&labels(&b.series)));
            let mut engines = BTreeMap::<_, Self::Unit>::new();
            for run in &runs {
                let series = &run.series;
                let engine = (&series.cluster, series.json_label("job_id"), &series.replica);
                engines.entry(engine).or_default().push(Arc::clone(run));
            }
            Ok(engines.into_values().collect())
        }
        .boxed()
    }

    fn series(runs: &Self::Unit) -> impl Iterator<Item = &Arc<Series>> {
        runs.iter().map(|run| &run.series)
    }

    fn rows(&self, runs: Self::Unit, numbers: Vec<Option<u32>>) -> super::Rows<Step> {
        let wanted = runs.iter().zip(numbers).filter_map(|(run, number)| Some((number?, run.within(self.range))));
        let mut steps = wanted.flat_map(|(number, steps)| steps.iter().map(move |step| (number, *step))).collect_vec();
        // Stable, so that a repeat keeps the least of its labels.
        steps.sort_by(|(_, a), (_, b)| a.order(b));
        steps.dedup_by(|(_, a), (_, b)| a.order(b).is_eq());
        Box::new(steps.into_iter())
    }

    fn column<'a>(index: usize, steps: impl Iterator<Item = &'a Step>) -> ArrayRef {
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
