//! What a task of a native stage is told, and what its worker lends it.

use std::sync::Arc;
use std::time::Duration;

use finelog_metric::DividedFold;
use finelog_model::budget::{Budget, MemoryPool};
use finelog_model::limits::Limits;
use finelog_series::SeriesCache;
use finelog_store::Store;
use serde::{Deserialize, Serialize};

/// The query, and those of the caller's limits that hold on workers too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub fold: DividedFold,
    time_left: Duration,
    series: usize,
}

/// A worker's view of one source.
pub struct Host {
    pub store: Arc<Store>,
    pub cache: Arc<SeriesCache>,
    /// All the worker's tasks draw on it.
    pub memory: Arc<MemoryPool>,
    pub memory_bytes: usize,
}

impl Job {
    pub fn new(fold: &DividedFold, budget: &Budget) -> Self {
        Self { fold: fold.clone(), time_left: budget.time_left(), series: budget.limits().series }
    }

    /// The budget of one task. Its deadline is a little after the caller's, who so is the one to report a timeout.
    pub fn budget(&self, host: &Host) -> Budget {
        let Self { time_left: timeout, series, .. } = *self;
        let limits = Limits { timeout, series, memory_bytes: host.memory_bytes, ..Limits::default() };
        Budget::new(limits, &host.memory)
    }
}
