//! Runs SQL and metric queries on several machines, through datafusion-distributed.
//!
//! The process that has the query, the coordinator, lists the segments and cuts the plan into
//! stages. Each stage is one task on each worker. Workers read the files that their tasks name and
//! exchange rows by hash, which brings a series' samples together whichever files held them.

mod address;
mod connections;
mod coordinator;
mod fault;
mod guard_node;
mod native;
mod network;
mod protocol;
mod server;
mod stages;
mod task;
mod token;
mod watched_calls;
mod windows;

pub use coordinator::{WorkerSettings, Workers};
pub use native::fold_on_workers;
pub use server::{WorkerServer, WorkerServerSettings};
pub use stages::{Distribution, is_distributed};
