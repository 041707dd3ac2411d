//! Label filters, and what they match.

use std::collections::BTreeSet;

use regex::{Regex, RegexBuilder};

use crate::error::{Error, Result};
use crate::limits::MAX_REGEX_BYTES;

/// What Grafana sends for a variable set to All.
pub const ALL_VALUES: &str = "$__all";

/// A test of one label's value. A missing label is the empty string.
#[derive(Debug, Clone)]
pub struct Filter {
    pub key: String,
    pub negated: bool,
    pub test: Test,
}

#[derive(Debug, Clone)]
pub enum Test {
    Anything,
    OneOf(BTreeSet<String>),
    /// Already anchored at both ends.
    Pattern(Regex),
    /// The value is a number, and compares so with this finite one.
    Compares(Comparison, f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Below,
    AtMost,
    Above,
    AtLeast,
}

impl Comparison {
    pub const ALL: [Self; 4] = [Self::Below, Self::AtMost, Self::Above, Self::AtLeast];

    /// How a filter and SQL both write it.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Below => "<",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::AtLeast => ">=",
        }
    }

    fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Below => left < right,
            Self::AtMost => left <= right,
            Self::Above => left > right,
            Self::AtLeast => left >= right,
        }
    }
}

impl Filter {
    pub fn equals(key: &str, value: &str) -> Self {
        Self::one_of(key, BTreeSet::from([value.to_owned()]))
    }

    pub fn one_of(key: &str, values: BTreeSet<String>) -> Self {
        Self { key: key.to_owned(), negated: false, test: Test::OneOf(values) }
    }

    pub fn matches(&self, value: &str) -> bool {
        self.negated != self.test.holds(value)
    }

    /// Whether any value fails it. A variable that is set to All gives a filter that is not.
    pub fn is_active(&self) -> bool {
        self.negated || !matches!(self.test, Test::Anything)
    }
}

/// The only values of `key` that can pass all of `filters`, if they list any.
pub fn required_values(filters: &[Filter], key: &str) -> Option<BTreeSet<String>> {
    filters
        .iter()
        .filter(|filter| filter.key == key && !filter.negated)
        .filter_map(|filter| match &filter.test {
            Test::OneOf(values) => Some(values.clone()),
            _ => None,
        })
        .reduce(|a, b| &a & &b)
}

impl Test {
    pub fn holds(&self, value: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::OneOf(values) => values.contains(value),
            Self::Pattern(pattern) => pattern.is_match(value),
            Self::Compares(comparison, limit) => value.parse().is_ok_and(|number| comparison.holds(number, *limit)),
        }
    }

    /// The test that a whole value matches `pattern`.
    pub fn pattern(pattern: &str) -> Result<Self> {
        compile_anchored(pattern).map(Self::Pattern)
    }
}

/// Compiles a user's regular expression so that it matches only a whole value.
pub fn compile_anchored(pattern: &str) -> Result<Regex> {
    // Compiled alone first, so that `a)|(b` cannot escape the anchors.
    compile_regex(pattern)?;
    compile_regex(&format!("^(?s:{pattern})$"))
}

/// Compiles a user's regular expression within the size limit.
pub fn compile_regex(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => Error::limit(format!(
            "the regular expression compiles to more than the limit of {} MiB: simplify it, or list the values with =|",
            MAX_REGEX_BYTES >> 20
        )),
        error => Error::invalid(format!("invalid regular expression: {error}")),
    })
}
