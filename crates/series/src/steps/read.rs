//! Sorts stored rows into a run of steps for each series.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use foldhash::HashMap;

use super::{STEP_ROW, Step, StepRun};
use crate::series::batch::{Constants, column, identity};
use crate::series::{Selection, Series, StoredSeries};

pub struct Collector<'a> {
    selection: &'a Selection,
    /// From the identity columns to a place in `runs`, if they are those of selected steps.
    places: HashMap<[String; 6], Option<usize>>,
    runs: Vec<(Series, Vec<Step>)>,
}

impl<'a> Collector<'a> {
    /// What it reads, beside the identity columns.
    pub const COLUMNS: [&'static str; 2] = ["timestamp_ms", "body_json"];

    pub fn new(selection: &'a Selection) -> Self {
        Self { selection, places: HashMap::default(), runs: Vec::new() }
    }

    pub fn add(&mut self, batch: &RecordBatch, constants: Constants<'_>) -> Result<(), ArrowError> {
        let identity = identity(batch, constants)?;
        let mut places = HashMap::default();
        let place = |row| {
            let keys = identity.each_ref().map(|text| text.key(row));
            *places.entry(keys).or_insert_with(|| self.place(identity.each_ref().map(|text| text.at(row))))
        };
        let places: Vec<Option<usize>> = (0..batch.num_rows()).map(place).collect();
        let (times, bodies) =
            (column(batch, "timestamp_ms", &DataType::Int64)?, column(batch, "body_json", &DataType::Utf8)?);
        self.extend(places, times.as_primitive(), bodies.as_string());
        Ok(())
    }

    /// Adds rows that all have the `identity`.
    pub fn add_series(&mut self, identity: [&str; 6], times: &Int64Array, bodies: &StringArray) {
        let place = self.place(identity);
        self.extend(std::iter::repeat(place), times, bodies);
    }

    pub fn finish(self) -> Vec<Arc<StepRun>> {
        self.runs.into_iter().map(|(series, steps)| Arc::new(StepRun::new(Arc::new(series), steps))).collect()
    }

    fn extend(&mut self, places: impl IntoIterator<Item = Option<usize>>, times: &Int64Array, bodies: &StringArray) {
        for (place, time, body) in itertools::izip!(places, times, bodies) {
            if let Some((place, time)) = place.zip(time) {
                self.runs[place].1.push(Step::new(time, body.unwrap_or("")));
            }
        }
    }

    fn place(&mut self, identity: [&str; 6]) -> Option<usize> {
        let [name, cluster, service, kind, resource_json, attributes_json] = identity;
        if [service, kind, name] != STEP_ROW {
            return None;
        }
        *self.places.entry(identity.map(String::from)).or_insert_with(|| {
            let series = Series::new(StoredSeries { name, cluster, service, kind, resource_json, attributes_json });
            self.selection.wants_job(&series).then(|| {
                self.runs.push((series, Vec::new()));
                self.runs.len() - 1
            })
        })
    }
}
