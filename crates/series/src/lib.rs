//! The fast implementation of `telemetry_deltas` and `scheduler_steps`, and their cache.
//!
//! ```text
//! part of a segment --decode--> runs, one for each stored series    (cached; never changes)
//! runs of a range   --gather--> producers                           (a histogram is one)
//! a producer        --differ--> tracks: samples, and which count    (for each query)
//! ```
//!
//! `sql/plain.rs` and `sql/steps.rs` are the specifications, and property tests hold each pair equal.

mod batch;
mod cache;
mod decode;
mod fetch;
mod identity;
mod interner;
mod pages;
mod producer;
mod prune;
mod run;
mod scrape;
mod selection;
mod split;
mod steps;
mod track;
mod view;

pub use cache::SeriesCache;
pub use identity::{MAX_MAGNITUDE, PRODUCER_PATTERN, SampleType, Series, StoredSeries, varies_within_producer};
pub use producer::{Producer, for_each_producer, gather};
pub use run::{Delivery, Run, RunBuilder};
pub use scrape::begins_burst;
pub use selection::Selection;
pub use steps::{COUNTS, STEP_ROW};
pub use track::{Sample, State, Track};
pub use view::{Deltas, Steps, View, view_schema};
