//! Splits stored rows into a chunk of scheduler steps, or of requests, for each series.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use finelog_model::series::{IdentityColumns, Series};
use finelog_vllm::spelling;
use foldhash::HashMap;

use crate::batch::{Constants, column, identity};
use crate::block::Block;
use crate::requests::{RequestChunk, RequestColumns};
use crate::scope::{Content, Scope};
use crate::steps::{SchedulerStep, StepChunk};

pub struct EventSplitter<'a> {
    scope: &'a Scope,
    /// From the identity columns to a place in `chunks`, if they are those of selected events.
    places: HashMap<[String; 6], Option<usize>>,
    chunks: Vec<(Series, Events)>,
}

enum Events {
    Steps(Vec<SchedulerStep>),
    Requests(Box<RequestColumns>),
}

impl<'a> EventSplitter<'a> {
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
        let bytes = |events: &Events| match events {
            Events::Steps(steps) => size_of_val(steps.as_slice()),
            Events::Requests(requests) => requests.bytes(),
        };
        self.chunks.iter().map(|(series, events)| series.heap_bytes() + bytes(events)).sum()
    }

    pub fn finish(self) -> Block {
        let (mut steps, mut requests) = (Vec::new(), Vec::new());
        for (series, events) in self.chunks {
            match events {
                Events::Steps(own) => steps.push(Arc::new(StepChunk::new(Arc::new(series), own))),
                Events::Requests(own) => requests.push(Arc::new(RequestChunk::new(Arc::new(series), *own))),
            }
        }
        Block::of_events(steps, requests)
    }

    fn extend(&mut self, places: impl IntoIterator<Item = Option<usize>>, times: &Int64Array, bodies: &StringArray) {
        for (place, time, body) in itertools::izip!(places, times, bodies) {
            if let Some((place, time)) = place.zip(time) {
                match &mut self.chunks[place].1 {
                    Events::Steps(steps) => steps.push(SchedulerStep::new(time, body.unwrap_or(""))),
                    Events::Requests(requests) => requests.add(time, body.unwrap_or("")),
                }
            }
        }
    }

    fn place(&mut self, identity: [&str; 6]) -> Option<usize> {
        let [name, cluster, service, kind, resource_json, attributes_json] = identity;
        if Some([service, kind, name]) != self.scope.content.event_row() {
            return None;
        }
        *self.places.entry(identity.map(String::from)).or_insert_with(|| {
            let series =
                spelling::identify(IdentityColumns { name, cluster, service, kind, resource_json, attributes_json });
            self.scope.wants_labels(&series).then(|| {
                let is_of_steps = self.scope.content == Content::Steps;
                self.chunks.push((
                    series,
                    if is_of_steps { Events::Steps(Vec::new()) } else { Events::Requests(Box::default()) },
                ));
                self.chunks.len() - 1
            })
        })
    }
}
