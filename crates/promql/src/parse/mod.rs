//! Reads a query's text into a plan.
//!
//! `promql-parser` knows the grammar. It lacks duration expressions and Go's regular expressions, has no limits, and
//! keeps no positions. So a first pass takes the matchers and the durations out of the text, and leaves a number in
//! the place of each. The library parses what is left, and `lower` puts the two together.

mod durations;
mod lower;
mod matchers;
mod outline;
mod patterns;
mod tokens;

use std::sync::Arc;

pub use durations::{Duration, parse_duration};
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use patterns::Patterns;
pub use patterns::compile_search;
use promql_parser::parser::{self, Expr};
pub use tokens::Position;

use crate::plan::{Plan, Shift, Vector};

/// A query that has been checked. It can be evaluated at any times.
#[derive(Debug, Clone)]
pub struct Expression {
    text: Arc<str>,
    pub(crate) plan: Arc<Plan>,
}

/// Names series without reading them, as `match[]` does.
#[derive(Debug, Clone)]
pub struct SeriesSelector {
    pub filters: Vec<Filter>,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { plan: Arc::new(plan(text, &mut Patterns::default())?), text: text.into() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// An error unless it can be evaluated over a range of times.
    pub fn check_for_range(&self) -> Result<()> {
        let (found, advice) = match *self.plan {
            Plan::Range(_) => ("range vector", "put it in a function such as rate, or make the query instant"),
            Plan::Text(_) => ("string", "make the query instant"),
            Plan::Scalar(_) | Plan::Vector(_) => return Ok(()),
        };
        Err(Error::invalid(format!("invalid expression type \"{found}\" for a range query: {advice}")))
    }

    /// The syntax tree, in the JSON of Prometheus's `parse_query`.
    pub fn tree(&self) -> Result<serde_json::Value> {
        let tree = parse_with_library(&self.text).map_err(|_| {
            Error::invalid(
                "the query is valid, but has no tree here: write its durations and strings in their plain forms",
            )
        })?;
        serde_json::to_value(tree).map_err(Error::internal)
    }

    /// The query laid out for reading. One with a duration expression stays as it was written.
    pub fn formatted(&self) -> String {
        parse_with_library(&self.text).map_or_else(|_| self.text.to_string(), |tree| tree.prettify())
    }
}

impl SeriesSelector {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text, &mut Patterns::default())
    }

    /// The limits on regular expressions hold for all of them together.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        let mut patterns = Patterns::default();
        texts.iter().map(|text| Self::read(text, &mut patterns)).collect()
    }

    fn read(text: &str, patterns: &mut Patterns) -> Result<Self> {
        match plan(text, patterns)? {
            Plan::Vector(Vector::Latest(selector)) if matches!(selector.shift, Shift { at: None, offset: None }) => {
                Ok(Self { filters: selector.filters })
            }
            _ => Err(Error::invalid("parse error: expected only a selector, such as up{job=\"a\"}")),
        }
    }
}

fn plan(text: &str, patterns: &mut Patterns) -> Result<Plan> {
    let (rest, parts) = outline::take_apart(text, patterns)?;
    lower::plan(&parse_with_library(&rest)?, parts, patterns)
}

fn parse_with_library(text: &str) -> Result<Expr> {
    parser::parse(text).map_err(|cause| match cause.as_str() {
        "invalid promql query" => {
            Error::invalid("parse error: an operator, an operand or a comma is missing or out of place")
        }
        _ => Error::invalid(format!("parse error: {cause}")),
    })
}

fn experimental(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is an experimental feature of Prometheus, and is not supported"))
}
