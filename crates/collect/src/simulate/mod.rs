//! A simulated vLLM serve, for the demo, tests and benchmarks.
//!
//! Symptoms are never scripted. A [`Serve`] describes traffic, an engine and a collector; a scheduler
//! then runs step by step, and queues, preemptions and latencies follow. One seed gives one result.

mod benchmark;
mod collector;
mod condition;
mod connector;
mod demo;
mod demo_store;
mod engine;
mod meters;
mod replica;
mod serve;
mod surroundings;
#[cfg(test)]
mod tests;
mod traffic;
mod truth;

use std::path::Path;

pub use benchmark::{BenchmarkStore, FileArrangement};
pub use condition::{Condition, eventful_serve};
pub use demo::demo_serves;
pub use demo_store::write_demo_store;
use finelog_model::error::Result;
use finelog_store::schema::VLLM_TABLE;
use replica::Replica;
pub use serve::{Incident, Serve};
pub use truth::{Finished, Truth};

use crate::{Row, RowOrder, write_segment};

/// Serves that run side by side and report to one store.
pub struct Simulation {
    replicas: Vec<Replica>,
}

/// What the collectors delivered during a stretch of time, and what those rows should add up to.
#[derive(Default)]
pub struct Delivery {
    /// In order of arrival.
    pub rows: Vec<Row>,
    pub truth: Truth,
}

impl Simulation {
    pub fn new(serves: &[Serve]) -> Self {
        let replicas = serves.iter().flat_map(|serve| (0..serve.replicas).map(|index| Replica::new(serve, index)));
        Self { replicas: replicas.collect() }
    }

    /// Runs on until `until_ms`, or until the serves end.
    pub fn advance(&mut self, until_ms: i64) -> Delivery {
        let (mut batches, mut truth) = (Vec::new(), Truth::default());
        for replica in &mut self.replicas {
            replica.advance(until_ms, &mut batches, &mut truth);
        }
        batches.sort_by_key(|batch| batch.last().map(|row| row.timestamp_ms));
        let mut rows = Vec::with_capacity(batches.iter().map(Vec::len).sum());
        batches.iter_mut().for_each(|batch| rows.append(batch));
        Delivery { rows, truth }
    }
}

/// Runs `serves` to their end, and writes their rows as one compacted segment of a new store.
pub fn write_store(root: &Path, serves: &[Serve]) -> Result<Truth> {
    let Delivery { rows, truth } = Simulation::new(serves).advance(i64::MAX);
    write_segment(&root.join(VLLM_TABLE), 1, 1, &rows, RowOrder::Finelog)?;
    Ok(truth)
}
