//! Labels and label filters as SQL.

use super::quote::{literal, one_of};
use crate::labels::{Filter, Test};

/// What an expression may read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    /// A stored table's. The views have them too.
    Stored,
    /// A view's, which has some labels ready.
    View,
}

/// A key of either JSON column, or NULL.
pub fn json(key: &str) -> String {
    let key = literal(key);
    format!("COALESCE(json_get(resource_attributes_json, {key}), json_get(attributes_json, {key}))")
}

/// The label `replica`, from stored columns.
fn replica() -> String {
    let (job, task) = (json("job_id"), json("task_id"));
    format!(
        "concat_ws('/', NULLIF(NULLIF(\"cluster\", ''), 'local'),
      NULLIF(CASE WHEN starts_with({task}, {job} || '/')
        THEN substr({task}, length({job}) + 2)
        ELSE {task} END, ''),
      COALESCE(NULLIF({}, ''),
        NULLIF(substr({}, 1, 12), '')),
      'e' || NULLIF({}, ''))",
        json("ReplicaId"),
        json("WorkerId"),
        json("engine")
    )
}

/// The label's expression, and whether it is NULL where the label is missing.
fn nullable(key: &str, columns: Columns) -> (String, bool) {
    match (key, columns) {
        ("cluster", Columns::Stored) => ("COALESCE(NULLIF(\"cluster\", ''), 'local')".into(), false),
        ("cluster", Columns::View) => ("origin_cluster".into(), false),
        ("replica", Columns::Stored) => (replica(), false),
        ("service", _) | ("replica", Columns::View) => (key.into(), false),
        ("job_id", Columns::View) => (key.into(), true),
        _ => (json(key), true),
    }
}

/// The label's value: the empty string where it is missing.
pub fn value(key: &str, columns: Columns) -> String {
    match nullable(key, columns) {
        (expression, false) => expression,
        (expression, true) => match expression.strip_prefix("COALESCE(").and_then(|rest| rest.strip_suffix(')')) {
            Some(choices) => format!("COALESCE({choices}, '')"),
            None => format!("COALESCE({expression}, '')"),
        },
    }
}

/// A condition for each filter that excludes anything.
pub fn conditions<'a>(filters: impl IntoIterator<Item = &'a Filter>, columns: Columns) -> Vec<String> {
    let condition = |filter: &Filter| {
        let test = match &filter.test {
            Test::Anything if filter.negated => return Some("FALSE".into()),
            Test::Anything => return None,
            // Left bare, the column lets files be pruned.
            Test::OneOf(values) if !filter.negated && !values.contains("") => {
                one_of(&nullable(&filter.key, columns).0, values)
            }
            Test::OneOf(values) => one_of(&value(&filter.key, columns), values),
            // Finelog's regexp_matches compiles its pattern for every row.
            Test::Pattern(pattern) => {
                format!("regexp_like({}, {})", value(&filter.key, columns), literal(pattern.as_str()))
            }
        };
        Some(if filter.negated { format!("NOT ({test})") } else { test })
    };
    filters.into_iter().filter_map(condition).collect()
}
