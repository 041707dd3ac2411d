//! Evaluates a plan. Each operator takes and gives [`Columns`], or [`Numbers`] for a scalar.

mod aggregate;
mod arithmetic;
pub mod calendar;
mod clock;
mod columns;
mod fold;
mod histogram;
mod matching;
mod over_time;
mod pointwise;
mod ranking;
mod rate;
mod relabel;
mod scan;
mod selections;
mod sets;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

pub use arithmetic::Arithmetic;
use clock::Clock;
use columns::{ABSENT, Column, Columns, Numbers, is_present};
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::limits::cores;
use finelog_model::notice::{Code, Notice};
use finelog_model::sync::lock;
pub use fold::Fold;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
pub use over_time::OverTime;
pub use pointwise::Pointwise;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::labels::Labels;
use crate::parse::{Expression, Position};
use crate::plan::{Plan, RangeSource, Scalar, Vector};
use crate::steps::Steps;
use crate::storage::{Selection, Storage, Stored};
use crate::value::{Evaluation, Line, Value, format_value};

/// How many selectors are read at a time.
const CONCURRENT_SELECTORS: usize = 4;

/// The most warnings and infos of one query. Many series can each cause one.
const MAX_NOTICES: usize = 10;

/// Evaluates `expression` at each step. A selector looks back up to `lookback_ms` for a series' latest sample.
pub async fn evaluate(
    expression: &Expression,
    steps: Steps,
    lookback_ms: i64,
    storage: &dyn Storage,
    budget: &Budget,
) -> Result<Evaluation> {
    if !steps.is_instant() {
        expression.check_for_range()?;
    }
    let clock = Clock::new(steps, lookback_ms)?;
    let reads = selections::of(&expression.plan, clock)?.into_iter();
    let reads = reads
        .map(|(id, selection)| async move { Ok::<_, Error>((id, storage.select(selection, budget).await?)) }.boxed());
    let stored = stream::iter(reads.collect_vec()).buffered(CONCURRENT_SELECTORS).try_collect().await?;
    let evaluator = Evaluator { clock, stored, budget: budget.clone(), notices: Mutex::default() };
    let plan = Arc::clone(&expression.plan);
    // On a thread of its own, a long query keeps no other from its turn on a core.
    tokio::task::spawn_blocking(move || {
        let value = evaluator.value(&plan)?;
        Ok(Evaluation { value, notices: evaluator.notices.into_inner().unwrap_or_else(PoisonError::into_inner) })
    })
    .await?
}

/// What [`evaluate`] would read.
pub fn selections(expression: &Expression, steps: Steps, lookback_ms: i64) -> Result<Vec<Selection<'_>>> {
    Ok(selections::of(&expression.plan, Clock::new(steps, lookback_ms)?)?.into_iter().map(|(_, own)| own).collect())
}

struct Evaluator {
    clock: Clock,
    /// By the selector's id. One in a subquery without steps has no entry.
    stored: foldhash::HashMap<usize, Stored>,
    budget: Budget,
    notices: Mutex<Vec<Notice>>,
}

impl Evaluator {
    fn value(&self, plan: &Plan) -> Result<Value> {
        let steps = self.clock.query;
        let mut lines = match plan {
            Plan::Text(text) => return Ok(Value::Text(steps.start(), text.clone())),
            Plan::Scalar(scalar) if steps.is_instant() => {
                return Ok(Value::Scalar(steps.start(), self.scalar(scalar, steps)?.values[0]));
            }
            Plan::Scalar(scalar) => self.lines(self.of_scalar(scalar, steps)?, steps)?,
            Plan::Vector(vector) if steps.is_instant() => {
                return self.lines(self.vector(vector, steps)?, steps).map(Value::Vector);
            }
            Plan::Vector(vector) => self.lines(self.vector(vector, steps)?, steps)?,
            Plan::Range(range) => match &range.source {
                RangeSource::Samples(selector) => self.raw_samples(selector, &range.width)?,
                RangeSource::Subquery { input, step, shift } => {
                    let inner = self.clock.subquery(&range.width, step.as_ref(), shift, steps)?;
                    self.lines(self.vector(input, inner)?, inner)?
                }
            },
        };
        lines.sort_by(|a, b| a.labels.cmp(&b.labels));
        Ok(Value::Matrix(lines))
    }

    fn lines(&self, columns: Columns, steps: Steps) -> Result<Vec<Line>> {
        let count = |column: &Column| column.values.iter().filter(|value| is_present(**value)).count();
        let shown = columns.all.iter().map(count).filter(|count| *count > 0).collect_vec();
        self.budget.limits().check_answer(shown.len(), shown.iter().sum())?;
        let line = |column: Column| Line { points: column.points(steps).collect(), labels: column.labels };
        Ok(columns.all.into_iter().map(line).filter(|line| !line.points.is_empty()).collect())
    }

    fn scalar(&self, scalar: &Scalar, steps: Steps) -> Result<Numbers> {
        self.budget.check()?;
        match scalar {
            Scalar::Number(number) => Numbers::from_fn(steps, &self.budget, |_| *number),
            Scalar::Time => Numbers::from_fn(steps, &self.budget, |nth| steps.time(nth) as f64 / 1000.0),
            Scalar::Negated(inner) => {
                let inner = self.scalar(inner, steps)?;
                Numbers::from_fn(steps, &self.budget, |nth| -inner.values[nth])
            }
            Scalar::Binary(operator, left, right) => {
                let (left, right) = (self.scalar(left, steps)?, self.scalar(right, steps)?);
                Numbers::from_fn(steps, &self.budget, |nth| operator.apply(left.values[nth], right.values[nth]))
            }
            Scalar::OnlyValue(vector) => {
                let columns = self.vector(vector, steps)?;
                Numbers::from_fn(steps, &self.budget, |nth| columns.values_at(nth).exactly_one().unwrap_or(f64::NAN))
            }
        }
    }

    /// No two of the columns have the same labels.
    fn vector(&self, vector: &Vector, steps: Steps) -> Result<Columns> {
        self.budget.check()?;
        match vector {
            Vector::Latest(_) | Vector::SampleTime(_) | Vector::OverTime { .. } => {
                let mut all = Columns::new(steps, &self.budget);
                self.scan(vector, steps, &mut |batch| all.append(batch))?;
                all.merging_equals()
            }
            Vector::OfScalar(scalar) => self.of_scalar(scalar, steps),
            Vector::Pointwise { function, input, parameters } => self.pointwise(*function, input, parameters, steps),
            Vector::Absent { input, labels } => {
                let (input, mut absent) = (self.vector(input, steps)?, Columns::new(steps, &self.budget));
                for (nth, value) in absent.add(labels.clone())?.iter_mut().enumerate() {
                    *value = if input.values_at(nth).next().is_none() { 1.0 } else { ABSENT };
                }
                Ok(absent)
            }
            Vector::Aggregate { aggregation, grouping, input } => self.aggregate(aggregation, grouping, input, steps),
            Vector::WithScalar { operator, vector, scalar, is_scalar_first } => {
                let (columns, numbers) = (self.vector(vector, steps)?, self.scalar(scalar, steps)?);
                self.with_scalar(*operator, columns, &numbers, *is_scalar_first)
            }
            Vector::Matched { operator, on, many, left, right } => {
                let sides = [self.vector(left, steps)?, self.vector(right, steps)?];
                matching::apply(*operator, on, many, sides, &self.budget)
            }
            Vector::Set { operator, on, left, right } => {
                sets::apply(*operator, on, self.vector(left, steps)?, self.vector(right, steps)?, &self.budget)
            }
            Vector::Histogram { statistic, input, position } => self.histogram(statistic, input, *position, steps),
            Vector::Relabel { target, source, input } => {
                relabel::apply(target, source, self.vector(input, steps)?, &self.budget)
            }
            Vector::Sorted { is_descending, input, position } => self.sorted(*is_descending, input, *position, steps),
        }
    }

    fn of_scalar(&self, scalar: &Scalar, steps: Steps) -> Result<Columns> {
        let mut columns = Columns::new(steps, &self.budget);
        columns.add(Labels::default())?.copy_from_slice(&self.scalar(scalar, steps)?.values);
        Ok(columns)
    }

    /// The values of a quantile's parameter, with a warning for one that is no quantile.
    fn quantiles(&self, scalar: &Scalar, position: Position, steps: Steps) -> Result<Numbers> {
        let numbers = self.scalar(scalar, steps)?;
        if let Some(wrong) = numbers.values.iter().find(|value| !(0.0..=1.0).contains(*value)) {
            self.warn(format!("quantile value should be between 0 and 1, got {}", format_value(*wrong)), position);
        }
        Ok(numbers)
    }

    fn warn(&self, text: String, position: Position) {
        self.note(Notice::new(Code::PromqlWarning, format!("PromQL warning: {text} ({position})")));
    }

    fn inform(&self, text: String, position: Position) {
        self.note(Notice::new(Code::PromqlInfo, format!("PromQL info: {text} ({position})")));
    }

    fn note(&self, notice: Notice) {
        let mut notices = lock(&self.notices);
        if notices.iter().filter(|known| known.code == notice.code).count() < MAX_NOTICES && !notices.contains(&notice)
        {
            notices.push(notice);
        }
    }

    /// Passes each item to `work`, on all cores, and gives the results in the items' order.
    fn in_parallel<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> Result<R> + Sync) -> Result<Vec<R>> {
        static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
            LazyLock::new(|| ThreadPoolBuilder::new().num_threads(cores()).thread_name(|_| "promql".into()).build());
        let work = |item| self.budget.check().and_then(|()| work(item));
        if items.len() < 2 {
            return items.into_iter().map(work).collect();
        }
        // Other queries get the pool between two rounds.
        let (pool, mut results) = (POOL.as_ref().map_err(Error::internal)?, Vec::with_capacity(items.len()));
        for round in &items.into_iter().chunks(cores() * 16) {
            let round = round.collect_vec();
            results.extend(pool.install(|| round.into_par_iter().map(&work).collect::<Result<Vec<R>>>())?);
        }
        Ok(results)
    }
}
