//! Splits stored rows into a chunk of steps for each series.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use finelog_model::series::{IdentityColumns, Series};
use finelog_vllm::spelling;
use foldhash::HashMap;

use crate::batch::{Constants, column, identity};
use crate::block::Block;
use crate::scope::Scope;
use crate::steps::{STEP_ROW, SchedulerStep, StepChunk};

pub struct StepSplitter<'a> {
    scope: &'a Scope,
    /// From the identity columns to a place in `chunks`, if they are those of selected steps.
    places: HashMap<[String; 6], Option<usize>>,
    chunks: Vec<(Series, Vec<SchedulerStep>)>,
}

impl<'a> StepSplitter<'a> {
    /// What it reads, beside the identity columns.
    pub const COLUMNS: [&'static str; 2] = ["timestamp_ms", "body_json"];

    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, places: HashMap::default(), chunks: Vec::new() }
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

    /// The memory of what has been added.
    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|(series, steps)| series.heap_bytes() + size_of_val(steps.as_slice())).sum()
    }

    pub fn finish(self) -> Block {
        let chunk = |(series, steps)| Arc::new(StepChunk::new(Arc::new(series), steps));
        Block::of_steps(self.chunks.into_iter().map(chunk).collect())
    }

    fn extend(&mut self, places: impl IntoIterator<Item = Option<usize>>, times: &Int64Array, bodies: &StringArray) {
        for (place, time, body) in itertools::izip!(places, times, bodies) {
            if let Some((place, time)) = place.zip(time) {
                self.chunks[place].1.push(SchedulerStep::new(time, body.unwrap_or("")));
            }
        }
    }

    fn place(&mut self, identity: [&str; 6]) -> Option<usize> {
        let [name, cluster, service, kind, resource_json, attributes_json] = identity;
        if [service, kind, name] != STEP_ROW {
            return None;
        }
        *self.places.entry(identity.map(String::from)).or_insert_with(|| {
            let series =
                spelling::identify(IdentityColumns { name, cluster, service, kind, resource_json, attributes_json });
            self.scope.wants_labels(&series).then(|| {
                self.chunks.push((series, Vec::new()));
                self.chunks.len() - 1
            })
        })
    }
}
