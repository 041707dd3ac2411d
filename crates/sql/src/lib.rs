//! Read-only SQL in Finelog's dialect. This is the only crate that knows DataFusion.
//!
//! A user's SQL is first rewritten as text: [`Macros`] are expanded, the [`Statement`] is checked, and an [`Expansion`]
//! spells out the views. A [`SqlRunner`] then runs it, in this process or on workers. A Finelog server can run it too.

mod batch_size;
mod bounded_functions;
mod checkpoints;
mod damaged_file;
mod errors;
mod finelog_functions;
mod memory;
mod readers;
mod rows;
mod runner;
mod session;
mod stored_table;
mod text;
mod time_adapter;
mod views;
mod vocabulary;
mod workers;

pub use rows::Rows;
pub use runner::{Execution, SqlJob, SqlRunner};
pub use text::{Expansion, MACROS, Macros, Statement, Views};
pub use vocabulary::Vocabulary;
pub use workers::{WorkerServer, WorkerServerSettings, WorkerSettings};
