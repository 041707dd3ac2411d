//! An expression as a tree of operators. Each operand has the type that its operator needs.

use finelog_model::labels::Filter;
use regex::Regex;

use crate::eval::{Arithmetic, Fold, OverTime, Pointwise};
use crate::labels::{Labels, NAME};
use crate::parse::{Duration, Position};

#[derive(Debug)]
pub enum Plan {
    Scalar(Scalar),
    Vector(Vector),
    Range(Range),
    Text(String),
}

/// One number at each step.
#[derive(Debug)]
pub enum Scalar {
    Number(f64),
    Time,
    OnlyValue(Box<Vector>),
    Negated(Box<Scalar>),
    Binary(Arithmetic, Box<Scalar>, Box<Scalar>),
}

/// Series with at most one number at each step.
#[derive(Debug)]
pub enum Vector {
    Latest(Selector),
    /// The time of the latest sample, in seconds.
    SampleTime(Selector),
    OverTime {
        function: OverTime,
        input: Range,
        parameter: Option<Scalar>,
        position: Position,
    },
    Pointwise {
        function: Pointwise,
        input: Box<Vector>,
        parameters: Vec<Scalar>,
    },
    OfScalar(Scalar),
    Absent {
        input: Box<Vector>,
        labels: Labels,
    },
    Aggregate {
        aggregation: Aggregation,
        grouping: Grouping,
        input: Box<Vector>,
    },
    WithScalar {
        operator: Operator,
        vector: Box<Vector>,
        scalar: Scalar,
        is_scalar_first: bool,
    },
    Matched {
        operator: Operator,
        on: Grouping,
        many: Many,
        left: Box<Vector>,
        right: Box<Vector>,
    },
    Set {
        operator: SetOperator,
        on: Grouping,
        left: Box<Vector>,
        right: Box<Vector>,
    },
    Histogram {
        statistic: Statistic,
        input: Box<Vector>,
        position: Position,
    },
    Relabel {
        target: String,
        source: Relabelling,
        input: Box<Vector>,
    },
    Sorted {
        is_descending: bool,
        input: Box<Vector>,
        position: Position,
    },
}

/// Series with a window of samples at each step.
#[derive(Debug)]
pub struct Range {
    pub width: Duration,
    pub source: RangeSource,
}

#[derive(Debug)]
pub enum RangeSource {
    Samples(Selector),
    Subquery { input: Box<Vector>, step: Option<Duration>, shift: Shift },
}

#[derive(Debug)]
pub struct Selector {
    /// No other selector of the plan has the same.
    pub id: usize,
    pub filters: Vec<Filter>,
    pub shift: Shift,
}

/// How `@` and `offset` move the time that is looked at.
#[derive(Debug)]
pub struct Shift {
    pub at: Option<At>,
    pub offset: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub enum At {
    Start,
    End,
    Time(i64),
}

#[derive(Debug)]
pub enum Aggregation {
    Fold(Fold),
    Quantile(Scalar, Position),
    Top(Scalar),
    Bottom(Scalar),
    CountValues(String),
}

/// Which labels tell groups apart: `by` or `on` these, or else `without` or `ignoring` them.
#[derive(Debug)]
pub struct Grouping {
    pub keys: Vec<String>,
    pub is_only: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Operator {
    pub arithmetic: Arithmetic,
    /// A comparison without `bool` keeps or drops a sample, in place of giving 1 or 0.
    pub is_filter: bool,
}

/// The side on which several series may have one partner, with the labels that they take from it.
#[derive(Debug)]
pub enum Many {
    Neither,
    Left(Vec<String>),
    Right(Vec<String>),
}

#[derive(Debug, Clone, Copy)]
pub enum SetOperator {
    And,
    Or,
    Unless,
}

#[derive(Debug)]
pub enum Statistic {
    Quantile(Scalar, Position),
    Fraction(Scalar, Scalar),
}

#[derive(Debug)]
pub enum Relabelling {
    Replace { key: String, pattern: Regex, replacement: String },
    Join { keys: Vec<String>, separator: String },
}

impl Grouping {
    pub fn lists(&self, key: &str) -> bool {
        self.keys.iter().any(|own| own == key)
    }

    /// The labels of the group that a series belongs to.
    pub fn of(&self, labels: &Labels) -> Labels {
        labels.keeping(|key| if self.is_only { self.lists(key) } else { key != NAME && !self.lists(key) })
    }
}
