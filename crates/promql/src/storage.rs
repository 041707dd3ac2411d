//! Where the evaluator gets its series.
//!
//! The read interface gives rows as they are stored. A `Storage` over it says what series they are to Prometheus: their
//! names and labels, and where each went stale.

use std::sync::Arc;

use async_trait::async_trait;
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::time::TimeRange;

use crate::labels::Labels;

#[async_trait]
pub trait Storage: Send + Sync {
    /// The selected series, with at least their samples in the range.
    async fn select(&self, selection: Selection<'_>, budget: &Budget) -> Result<Stored>;
}

#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    /// A series must pass all of these. The metric's name is the label [`NAME`](crate::NAME).
    pub filters: &'a [Filter],
    pub range: TimeRange,
    pub used: Use,
}

/// What the evaluator takes from each series.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The latest sample at each step. Only this needs to know where a series went stale.
    Latest,
    Windows,
    /// Windows of this many milliseconds, each of which needs two samples to give a value.
    Pairs(i64),
}

pub struct Stored {
    /// In an order that depends only on the series.
    pub bundles: Vec<Box<dyn Bundle>>,
    /// Pays for the bundles.
    pub memory: Vec<Reservation>,
}

/// Series that are unpacked together, such as the buckets of one histogram.
pub trait Bundle: Send + Sync {
    fn labels(&self) -> &[Labels];

    /// The samples of each of [`Self::labels`], and what pays for them.
    fn unpack(&self, budget: &Budget) -> Result<(Vec<Samples>, Reservation)>;
}

/// One series' samples in time order. Work on `times` is done once for neighbours in a bundle that share them.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    pub times: Arc<Vec<i64>>,
    pub values: Vec<f64>,
    /// The ascending times from which the series has no value, until its next sample.
    pub stale: Arc<Vec<i64>>,
    /// Set if it is known that no value is below the one before it, which spares a rate the search for resets.
    pub never_falls: bool,
}
