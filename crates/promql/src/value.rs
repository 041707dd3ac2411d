//! What an expression evaluates to.

use finelog_model::notice::Notice;

use crate::labels::Labels;

#[derive(Debug, Clone)]
pub struct Evaluation {
    pub value: Value,
    pub notices: Vec<Notice>,
}

/// A range query always gives a matrix.
#[derive(Debug, Clone)]
pub enum Value {
    Scalar(i64, f64),
    Text(i64, String),
    /// Each line has one point. Their order is that of `sort` or `topk`, if the query has one.
    Vector(Vec<Line>),
    /// Sorted by labels.
    Matrix(Vec<Line>),
}

#[derive(Debug, Clone)]
pub struct Line {
    pub labels: Labels,
    pub points: Vec<(i64, f64)>,
}

/// The shortest decimal that reads back as `value`, with Prometheus's spelling of the infinities.
pub fn format_value(value: f64) -> String {
    match value {
        f64::INFINITY => "+Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ => value.to_string(),
    }
}
