//! Label filters: their saved form, and what they match.

use std::collections::BTreeSet;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::limits::MAX_REGEX_BYTES;

/// What Grafana sends for a variable set to All.
pub const ALL_VALUES: &str = "$__all";

/// A test of one label's value. A missing label is the empty string.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "SavedFilter")]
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
}

impl Filter {
    pub fn equals(key: &str, value: &str) -> Self {
        Self::one_of(key, BTreeSet::from([value.to_owned()]))
    }

    pub fn one_of(key: &str, values: BTreeSet<String>) -> Self {
        Self { key: key.to_owned(), negated: false, test: Test::OneOf(values) }
    }

    pub fn matches(&self, value: &str) -> bool {
        self.negated
            != match &self.test {
                Test::Anything => true,
                Test::OneOf(values) => values.contains(value),
                Test::Pattern(pattern) => pattern.is_match(value),
            }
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

#[derive(Deserialize)]
struct SavedFilter {
    key: String,
    operator: Option<String>,
    value: Option<SavedValue>,
    values: Option<Vec<SavedValue>>,
}

/// YAML provisioning turns an unquoted `0` into a number.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a filter's value must be text")]
enum SavedValue {
    Text(String),
    Number(serde_json::Number),
}

impl From<SavedValue> for String {
    fn from(value: SavedValue) -> Self {
        match value {
            SavedValue::Text(text) => text,
            SavedValue::Number(number) => number.to_string(),
        }
    }
}

impl TryFrom<SavedFilter> for Filter {
    type Error = Error;

    fn try_from(saved: SavedFilter) -> Result<Self> {
        let SavedFilter { key, operator, value, values } = saved;
        if key.is_empty() {
            return Err(Error::invalid("a filter has no key: name a label, such as job_id"));
        }
        let operator = operator.as_deref().unwrap_or("=");
        let lacks = |field: &str| Error::invalid(format!("the filter `{key} {operator}` needs `{field}`"));
        let value = value.map(String::from);
        let values: Option<BTreeSet<String>> = values.map(|values| values.into_iter().map(String::from).collect());
        let test = match operator {
            "=" | "!=" => Test::OneOf(BTreeSet::from([value.ok_or_else(|| lacks("value"))?])),
            "=|" | "!=|" => {
                Test::OneOf(values.or(value.map(|value| BTreeSet::from([value]))).ok_or_else(|| lacks("values"))?)
            }
            "=~" | "!~" => match value.ok_or_else(|| lacks("value"))?.as_str() {
                ALL_VALUES => Test::Anything,
                pattern => {
                    Test::Pattern(anchored(pattern).map_err(|error| error.within(format!("the filter on {key}")))?)
                }
            },
            _ => {
                return Err(Error::invalid(format!(
                    "the filter on {key} has the operator `{operator}`: use =, !=, =~, !~, =| or !=|"
                )));
            }
        };
        let test = match test {
            Test::OneOf(values) if values.contains(ALL_VALUES) => Test::Anything,
            test => test,
        };
        Ok(Self { negated: operator.starts_with('!'), key, test })
    }
}

fn anchored(pattern: &str) -> Result<Regex> {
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
