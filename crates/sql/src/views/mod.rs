//! The views `telemetry_deltas`, `scheduler_steps` and `requests`. Each has two twins.
//!
//! The files that end in `_sql` define a view in plain SQL, which a Finelog server or workers can run. The others give
//! DataFusion the same rows natively, from the series that this process has cached.

mod deltas;
pub mod deltas_sql;
pub mod events_sql;
mod provider;
mod pushdown;
mod requests;
mod steps;
mod table_function;

pub use table_function::{ViewFunction, schema_of_view};
