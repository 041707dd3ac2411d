//! Functions of one value.

use finelog_model::error::Result;
use itertools::Itertools;

use super::Evaluator;
use super::columns::{ABSENT, Columns, Numbers, Pacer, is_present};
use crate::plan::{Scalar, Vector};
use crate::steps::Steps;

#[derive(Debug, Clone, Copy)]
pub enum Pointwise {
    Math(fn(f64) -> f64),
    Clamp,
    ClampMin,
    ClampMax,
    Round,
    /// Gives its parameter.
    Replace,
}

impl Pointwise {
    /// Only `round` can lack a parameter that it uses, and 1 is its default.
    #[inline]
    fn apply(self, value: f64, [first, second]: [f64; 2]) -> f64 {
        let at_most = |value: f64, most: f64| -at_least(-value, -most);
        match self {
            Self::Math(function) => function(value),
            Self::Clamp if second < first => ABSENT,
            Self::Clamp => at_least(at_most(value, second), first),
            Self::ClampMin => at_least(value, first),
            Self::ClampMax => at_most(value, first),
            // For a multiple such as 0.1, its inverse is exact and it is not.
            Self::Round => (value * first.recip() + 0.5).floor() / first.recip(),
            Self::Replace => first,
        }
    }
}

/// The greater number, as Go has it: NaN if either is, unless the other is infinitely great.
#[inline]
fn at_least(value: f64, least: f64) -> f64 {
    if value < least || least == f64::INFINITY || (least.is_nan() && value != f64::INFINITY) { least } else { value }
}

impl Evaluator {
    pub(super) fn pointwise(
        &self,
        function: Pointwise,
        input: &Vector,
        parameters: &[Scalar],
        steps: Steps,
    ) -> Result<Columns> {
        let parameters: Vec<Numbers> = parameters.iter().map(|scalar| self.scalar(scalar, steps)).try_collect()?;
        let (mut columns, mut pacer) = (self.vector(input, steps)?, Pacer::new(&self.budget));
        for column in &mut columns.all {
            pacer.after(column.values.len())?;
            for (step, value) in column.values.iter_mut().enumerate().filter(|(_, value)| is_present(**value)) {
                *value =
                    function.apply(*value, [0, 1].map(|nth| parameters.get(nth).map_or(1.0, |own| own.values[step])));
            }
        }
        columns.without_names()
    }
}
