//! One request in, one answer out.
//!
//! A door, such as Grafana's protocol or the command line, reads a [`Request`] and [`Settings`] with [`saved`], and asks
//! a [`Datasource`]. The supervisor admits the request and gives it a budget. Each attempt at it gets a context, which
//! holds that budget and a snapshot of the store. The route says where its work is done.

mod absence;
mod admission;
mod alert;
mod chart;
mod context;
mod datasource;
mod default_range;
mod diagnose;
mod expansion;
mod explain;
mod flights;
mod health;
mod inventory;
mod logged;
mod logs;
mod metric_query;
mod origin;
mod pivot;
pub mod promql;
mod request;
mod requests;
mod route;
pub mod saved;
mod serve_settings;
mod settings;
mod slow_log;
mod sql_query;
mod summary;
mod supervisor;
mod tables;
#[cfg(test)]
mod tests;
mod threads;
mod together;
mod tracks;

pub use alert::for_alert;
pub use datasource::Datasource;
pub use default_range::DefaultRange;
pub use finelog_metric::Basis;
pub use finelog_series::Decoding;
pub use finelog_sql::{MACROS, Vocabulary};
pub use request::{Format, LabelValuesQuery, Query, Request, SqlQuery, SummaryQuery};
pub use settings::{LIMIT_SETTINGS, Placement, Settings};
pub use summary::{Measure, Serve, Summary};
pub use threads::STACK_BYTES;
