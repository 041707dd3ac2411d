//! A label filter as it is saved.

use std::collections::BTreeSet;

use finelog_model::error::{Error, Result};
use finelog_model::labels::{ALL_VALUES, Comparison, Filter, Test};
use serde::Deserialize;
use ts_rs::TS;

pub(super) const OPERATORS: [&str; 10] = ["=", "!=", "=~", "!~", "=|", "!=|", "<", "<=", ">", ">="];

#[derive(Debug, Deserialize, TS)]
#[ts(optional_fields)]
pub struct SavedFilter {
    key: String,
    operator: Option<String>,
    value: Option<NumberOrText>,
    values: Option<Vec<NumberOrText>>,
}

/// YAML turns an unquoted `0` into a number, and a variable turns a number into text.
#[derive(Debug, Deserialize, TS)]
#[serde(untagged, expecting = "a filter's value must be text")]
pub(super) enum NumberOrText {
    Number(#[ts(type = "number")] serde_json::Number),
    Text(String),
}

impl From<NumberOrText> for String {
    fn from(value: NumberOrText) -> Self {
        match value {
            NumberOrText::Text(text) => text,
            NumberOrText::Number(number) => number.to_string(),
        }
    }
}

pub fn read_filters(saved: Option<Vec<SavedFilter>>) -> Result<Vec<Filter>> {
    saved.into_iter().flatten().map(read_filter).collect()
}

fn read_filter(saved: SavedFilter) -> Result<Filter> {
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
            pattern => Test::pattern(pattern).map_err(|error| error.within(format!("the filter on {key}")))?,
        },
        _ => {
            let Some(comparison) = Comparison::ALL.into_iter().find(|each| each.sign() == operator) else {
                let [others @ .., last] = OPERATORS;
                let others = others.join(", ");
                return Err(Error::invalid(format!(
                    "the filter on {key} has the operator `{operator}`: use {others} or {last}"
                )));
            };
            let value = value.ok_or_else(|| lacks("value"))?;
            let limit = value.trim().parse().ok().filter(|limit: &f64| limit.is_finite());
            let no_number =
                || Error::invalid(format!("the filter `{key} {operator}` compares numbers, but `{value}` is none"));
            Test::Compares(comparison, limit.ok_or_else(no_number)?)
        }
    };
    let test = match test {
        Test::OneOf(values) if values.contains(ALL_VALUES) => Test::Anything,
        test => test,
    };
    Ok(Filter { negated: operator.starts_with('!'), key, test })
}
