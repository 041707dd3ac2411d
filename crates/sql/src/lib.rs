//! Read-only SQL in Finelog's dialect, with macros and the views over raw telemetry.

mod bulk;
mod expand;
mod functions;
mod growth;
mod hints;
pub mod label;
mod macros;
mod memory;
mod pacing;
mod plain;
mod readers;
mod rows;
mod segments;
mod session;
mod slots;
mod statement;
mod steps;
mod text;
mod views;
mod workers;

pub use expand::{Expansion, Views};
pub use macros::{MACROS, Macros};
pub use plain::begins_burst;
pub use rows::Rows;
pub use session::Engine;
pub use slots::Slots;
pub use statement::Statement;
pub use workers::{Server, ServerSettings, WorkerSettings};

pub(crate) use crate::quote;

pub const DELTAS_VIEW: &str = "telemetry_deltas";
pub const STEPS_VIEW: &str = "scheduler_steps";
