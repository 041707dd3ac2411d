//! The types that every other crate shares, and two of the seams between them: the [`budget`] of a request, and the
//! interface through which series are [`read`].

pub mod answer;
pub mod budget;
pub mod chunk;
pub mod error;
mod json_labels;
pub mod label_sql;
pub mod labels;
pub mod limits;
pub mod names;
pub mod notice;
pub mod quote;
pub mod read;
pub mod series;
pub mod sync;
pub mod time;
pub mod unit;
