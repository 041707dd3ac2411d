//! What a binary operator makes of two numbers, and of a vector and a scalar.

use finelog_model::error::Result;

use super::Evaluator;
use super::columns::{ABSENT, Columns, Numbers, Pacer, is_present};
use crate::plan::Operator;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Atan2,
    Equal,
    Unequal,
    Above,
    Below,
    AtLeast,
    AtMost,
}

impl Arithmetic {
    pub fn written(sign: &str) -> Option<Self> {
        Some(match sign {
            "+" => Self::Add,
            "-" => Self::Subtract,
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "%" => Self::Remainder,
            "^" => Self::Power,
            "atan2" => Self::Atan2,
            "==" => Self::Equal,
            "!=" => Self::Unequal,
            ">" => Self::Above,
            "<" => Self::Below,
            ">=" => Self::AtLeast,
            "<=" => Self::AtMost,
            _ => return None,
        })
    }

    /// A comparison gives 1 or 0.
    #[inline]
    pub fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
            Self::Power => left.powf(right),
            Self::Atan2 => left.atan2(right),
            Self::Equal => (left == right).into(),
            Self::Unequal => (left != right).into(),
            Self::Above => (left > right).into(),
            Self::Below => (left < right).into(),
            Self::AtLeast => (left >= right).into(),
            Self::AtMost => (left <= right).into(),
        }
    }
}

impl Operator {
    /// A filter gives `kept` if it holds.
    #[inline]
    pub(super) fn apply(self, left: f64, right: f64, kept: f64) -> f64 {
        match self.arithmetic.apply(left, right) {
            result if !self.is_filter => result,
            0.0 => ABSENT,
            _ => kept,
        }
    }
}

impl Evaluator {
    pub(super) fn with_scalar(
        &self,
        operator: Operator,
        mut columns: Columns,
        numbers: &Numbers,
        is_scalar_first: bool,
    ) -> Result<Columns> {
        let mut pacer = Pacer::new(&self.budget);
        for column in &mut columns.all {
            pacer.after(column.values.len())?;
            for (value, number) in
                column.values.iter_mut().zip(&numbers.values).filter(|(value, _)| is_present(**value))
            {
                let (left, right) = if is_scalar_first { (*number, *value) } else { (*value, *number) };
                *value = operator.apply(left, right, *value);
            }
        }
        if operator.is_filter { Ok(columns) } else { columns.without_names() }
    }
}
