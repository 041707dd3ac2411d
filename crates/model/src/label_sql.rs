//! Labels and label filters as SQL, over a stored table or one of the views.

use crate::labels::{Filter, Test};
use crate::quote::{double, literal, one_of};
use crate::series::MAX_MAGNITUDE;

/// The view with a row for each sample, and its delta.
pub const DELTAS_VIEW: &str = "telemetry_deltas";

/// The view with a row for each scheduler step.
pub const STEPS_VIEW: &str = "scheduler_steps";

/// The view with a row for each finished request. A stored table or a `with` query of this name hides it.
pub const REQUESTS_VIEW: &str = "requests";

pub const VIEWS: [&str; 3] = [DELTAS_VIEW, STEPS_VIEW, REQUESTS_VIEW];

/// The columns that an expression may read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    /// Those of a stored table. The views have them too.
    Stored,
    /// Those of a view, which has `job_id`, `replica` and `origin_cluster` ready.
    View,
}

/// The condition that a stored row is a sample. In an export, `kind` can be NULL, which reads as a gauge.
pub fn is_sample() -> String {
    format!("(kind <> 'event' OR kind IS NULL) AND abs(value) < {}", double(MAX_MAGNITUDE))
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
      NULLIF(json_get(attributes_json, 'pod'), ''), NULLIF(json_get(attributes_json, 'instance'), ''),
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
        ("service" | "replica", Columns::View) => (key.into(), false),
        ("service", Columns::Stored) | ("job_id", Columns::View) => (key.into(), true),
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
            // SQL puts NaN above every number.
            Test::Compares(comparison, limit) => {
                let number = format!("TRY_CAST({} AS DOUBLE)", value(&filter.key, columns));
                format!("COALESCE({number} {} {} AND NOT isnan({number}), FALSE)", comparison.sign(), double(*limit))
            }
            // Finelog's regexp_matches compiles its pattern for every row.
            Test::Pattern(pattern) => {
                format!("regexp_like({}, {})", value(&filter.key, columns), literal(pattern.as_str()))
            }
        };
        Some(if filter.negated { format!("NOT ({test})") } else { test })
    };
    filters.into_iter().filter_map(condition).collect()
}
