//! Runs a metric query's native scan and fold on workers, as the two stages of a distributed plan.
//!
//! ```text
//! caller:   merges the partial results, in the order of their tasks
//!             NetworkCoalesceExec
//! stage 2:      FoldExec      all the samples of some engines, folded into steps
//!                 NetworkShuffleExec, by a hash of each series' key
//! stage 1:          ScanExec  a share of the files, through the worker's cache, as packed chunks
//! ```
//!
//! The library sends the stages, moves their rows and cancels them. The rows are opaque to it but for their first column.

mod caller;
mod fold;
mod job;
mod node;
mod rows;
mod scan;
mod shares;

pub use caller::fold_on_workers;
pub use job::Host;
pub use node::StageCodec;
pub use scan::COUNTED;
