//! Metric queries: a function of one metric, such as its rate or its quantiles, by labels and over time.
//!
//! A [`MetricQuery`] is checked against the [`Form`] of its metric's rows, which gives a [`Plan`]. A plan has two
//! twins. [`translate`] writes it as SQL, which users read, and which a Finelog server runs. [`Input::fold`] computes
//! the same answer straight from the samples, and a [`DividedFold`] does so on workers. The SQL is the specification, and
//! tests in `engine` hold them equal.

mod bare_lines;
mod divided;
pub mod double_counting;
mod fold;
pub mod form;
mod input;
pub mod legend;
pub mod plan;
mod query;
mod request_rows;
mod survey;
pub mod tally;
#[cfg(test)]
mod tests;
mod translate;
mod wire;

pub use bare_lines::BareLines;
pub use divided::{DividedFold, Merged, Partial};
pub use fold::{Folded, Observed, exact_quantile};
pub use form::Form;
pub use input::Input;
pub use plan::Plan;
pub use query::{Aggregation, Basis, Function, MetricQuery};
pub use request_rows::{Choice, RequestRows};
pub use survey::Survey;
pub use translate::{Purpose, translate};
