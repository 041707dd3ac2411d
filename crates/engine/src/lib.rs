//! Answers saved queries.
//!
//! A metric query becomes a [`plan::Plan`]. `translate/` writes the plan as SQL, which users see and
//! servers and workers run. `fold/` computes the same answer straight from `series/`.

mod absence;
mod answer;
mod datasource;
mod diagnose;
mod fold;
mod form;
mod health;
mod inventory;
mod legend;
mod lines;
mod metric;
mod model;
mod pivot;
mod plan;
mod route;
mod settings;
mod sql;
mod survey;
mod translate;

#[cfg(test)]
mod tests;

pub use answer::*;
pub use datasource::{Datasource, Explanation, Request};
pub use model::*;
pub use settings::Settings;
