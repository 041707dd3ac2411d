//! Finds what a plan reads, before any of it is evaluated.

use finelog_model::error::Result;

use super::clock::Clock;
use crate::parse::Duration;
use crate::plan::{Aggregation, Plan, Range, RangeSource, Scalar, Selector, Statistic, Vector};
use crate::steps::Steps;
use crate::storage::{Selection, Use};

/// Each selector's id, with what it reads.
pub fn of(plan: &Plan, clock: Clock) -> Result<Vec<(usize, Selection<'_>)>> {
    let mut search = Search { clock, found: Vec::new() };
    match plan {
        Plan::Scalar(scalar) => search.scalar(scalar, clock.query)?,
        Plan::Vector(vector) => search.vector(vector, clock.query)?,
        Plan::Range(range) => search.range(range, false, clock.query)?,
        Plan::Text(_) => {}
    }
    Ok(search.found)
}

struct Search<'a> {
    clock: Clock,
    found: Vec<(usize, Selection<'a>)>,
}

impl<'a> Search<'a> {
    fn selector(
        &mut self,
        selector: &'a Selector,
        width: Option<&Duration>,
        needs_pairs: bool,
        steps: Steps,
    ) -> Result<()> {
        let windows = self.clock.windows(width, &selector.shift, steps)?;
        let used = match width {
            None => Use::Latest,
            Some(_) if needs_pairs => Use::Pairs(windows.width),
            Some(_) => Use::Windows,
        };
        self.found
            .extend(windows.range().map(|range| (selector.id, Selection { filters: &selector.filters, range, used })));
        Ok(())
    }

    fn range(&mut self, range: &'a Range, needs_pairs: bool, steps: Steps) -> Result<()> {
        match &range.source {
            RangeSource::Samples(selector) => self.selector(selector, Some(&range.width), needs_pairs, steps),
            RangeSource::Subquery { input, step, shift } => {
                self.vector(input, self.clock.subquery(&range.width, step.as_ref(), shift, steps)?)
            }
        }
    }

    fn scalar(&mut self, scalar: &'a Scalar, steps: Steps) -> Result<()> {
        match scalar {
            Scalar::Number(_) | Scalar::Time => Ok(()),
            Scalar::OnlyValue(vector) => self.vector(vector, steps),
            Scalar::Negated(inner) => self.scalar(inner, steps),
            Scalar::Binary(_, left, right) => self.scalar(left, steps).and_then(|()| self.scalar(right, steps)),
        }
    }

    fn vector(&mut self, vector: &'a Vector, steps: Steps) -> Result<()> {
        let (vectors, scalars): (Vec<&Vector>, Vec<&Scalar>) = match vector {
            Vector::Latest(selector) | Vector::SampleTime(selector) => {
                return self.selector(selector, None, false, steps);
            }
            Vector::OverTime { function, input, parameter, .. } => {
                self.range(input, function.needs_pairs(), steps)?;
                (vec![], parameter.iter().collect())
            }
            Vector::OfScalar(scalar) => (vec![], vec![scalar]),
            Vector::Pointwise { input, parameters, .. } => (vec![input], parameters.iter().collect()),
            Vector::Absent { input, .. }
            | Vector::Relabel { input, .. }
            | Vector::Sorted { input, .. }
            | Vector::Aggregate { aggregation: Aggregation::Fold(_) | Aggregation::CountValues(_), input, .. } => {
                (vec![input], vec![])
            }
            Vector::Aggregate {
                aggregation: Aggregation::Quantile(scalar, _) | Aggregation::Top(scalar) | Aggregation::Bottom(scalar),
                input,
                ..
            }
            | Vector::WithScalar { vector: input, scalar, .. }
            | Vector::Histogram { statistic: Statistic::Quantile(scalar, _), input, .. } => (vec![input], vec![scalar]),
            Vector::Histogram { statistic: Statistic::Fraction(lower, upper), input, .. } => {
                (vec![input], vec![lower, upper])
            }
            Vector::Matched { left, right, .. } | Vector::Set { left, right, .. } => (vec![left, right], vec![]),
        };
        vectors.into_iter().try_for_each(|vector| self.vector(vector, steps))?;
        scalars.into_iter().try_for_each(|scalar| self.scalar(scalar, steps))
    }
}
