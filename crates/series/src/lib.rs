//! Reads series from a store, and works out what their samples mean.
//!
//! ```text
//! part of a file --decode--> a block: one chunk for each series       (cached, and never changed)
//! blocks         --select--> each series with its chunks in a range   (the read interface)
//! series         --gather--> producers: a series, or a whole histogram
//! a producer     --tracks--> samples, each marked with how it counts  (for each query)
//! ```
//!
//! This is the fast twin of the SQL that defines the views in the crate `sql`. Property
//! tests in `engine` hold each pair equal.

mod batch;
mod block;
mod bunch;
mod cache;
mod decode;
mod interner;
mod json_numbers;
mod lineup;
mod load;
mod load_bunch;
pub mod log;
mod of_tasks;
pub mod packed;
mod packed_events;
mod pages;
mod producer;
mod prune;
mod reader;
pub mod requests;
mod scope;
mod scrape;
mod server;
mod sightings;
mod split;
mod split_events;
pub mod steps;
mod stretches;
mod tenancy;
#[cfg(test)]
mod tests;
mod track;

pub use cache::SeriesCache;
pub use decode::Decoding;
pub use producer::{Producer, Tracks, for_each_producer, gather};
pub use reader::StoreReader;
pub use scrape::{begins_burst, begins_burst_sql};
pub use stretches::{Stretch, Stretches};
pub use tenancy::Tenancy;
pub use track::{Sample, State, Track};
