//! Evaluates PromQL on float samples, with the meaning that it has in Prometheus 3.
//!
//! ```text
//! text     --parse-->    a plan: a typed tree of operators
//! the plan --select-->   for each selector, its series from a `Storage`, still packed
//! the plan --evaluate--> for each operator, a column for each series with a value for each step
//! ```
//!
//! An operator computes all steps at once, so each series is unpacked once and walked once.

mod eval;
mod functions;
mod labels;
mod parse;
mod plan;
mod steps;
mod storage;
#[cfg(test)]
mod tests;
mod value;

pub use eval::{evaluate, selections};
pub use functions::signatures;
pub use labels::{Labels, NAME};
pub use parse::{Expression, SeriesSelector, compile_search, parse_duration};
pub use steps::Steps;
pub use storage::{Bundle, Samples, Selection, Storage, Stored, Use};
pub use value::{Evaluation, Line, Value, format_value};
