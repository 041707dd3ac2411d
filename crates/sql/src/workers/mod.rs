//! Runs SQL on several machines, through datafusion-distributed.
//!
//! The process that has the query, the coordinator, lists the segments and cuts the plan into
//! stages. Each stage is one task on each worker. Workers read the files that their tasks name and
//! exchange rows by hash, which brings a series' samples together whichever files held them.

mod connections;
mod coordinator;
mod fault;
mod network;
mod server;
mod stages;
mod stand_in;
mod task;
mod token;
mod watch;
mod windows;

pub use coordinator::{WorkerSettings, Workers};
pub use server::{Server, ServerSettings};
pub use stages::{Distribution, is_distributed};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// Plans and hashes are not stable between releases, so all sides must run the same one.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The location of the store whose files a task names, in base64.
const SOURCE_HEADER: &str = "x-finelog-source";
