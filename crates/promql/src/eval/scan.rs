//! The operators that read samples: selectors, and functions of windows.
//!
//! They give their series a batch at a time, so that an aggregation never holds them all.

use std::sync::Arc;

use finelog_model::error::Result;
use finelog_model::limits::cores;
use itertools::Itertools;

use super::Evaluator;
use super::clock::Windows;
use super::columns::{Column, Columns};
use super::over_time::{OverTime, Walk};
use crate::labels::{Labels, NAME};
use crate::parse::{Duration, Position};
use crate::plan::{Range, RangeSource, Scalar, Selector, Vector};
use crate::steps::Steps;
use crate::storage::{Bundle, Samples};
use crate::value::Line;

pub type Sink<'a> = &'a mut dyn FnMut(Columns) -> Result<()>;

impl Evaluator {
    /// Gives `sink` the series of any vector, in as small batches as can be checked for equal labels.
    pub(super) fn in_batches(&self, vector: &Vector, steps: Steps, sink: Sink) -> Result<()> {
        match vector {
            Vector::Latest(_) => self.scan(vector, steps, sink),
            Vector::OverTime { input: Range { source: RangeSource::Samples(selector), .. }, .. }
                if self.names(selector).all_equal() =>
            {
                self.scan(vector, steps, sink)
            }
            _ => sink(self.vector(vector, steps)?),
        }
    }

    /// The series may have equal labels, if their names were dropped.
    pub(super) fn scan(&self, vector: &Vector, steps: Steps, sink: Sink) -> Result<()> {
        match vector {
            Vector::Latest(selector) | Vector::SampleTime(selector) => {
                let (windows, is_time) =
                    (self.clock.windows(None, &selector.shift, steps)?, matches!(vector, Vector::SampleTime(_)));
                self.unpack(selector, steps, !is_time, sink, |all, columns| {
                    let mut found = Vec::new();
                    for (nth, (samples, column)) in all.iter().zip(columns).enumerate() {
                        if nth == 0 || !shares_times(samples, &all[nth - 1]) {
                            found = latest(samples, windows);
                        }
                        for &(step, position) in &found {
                            column.values[step] = if is_time {
                                samples.times[position] as f64 / 1000.0
                            } else {
                                samples.values[position]
                            };
                        }
                    }
                    Ok(())
                })
            }
            Vector::OverTime { function, input, parameter, position } => {
                self.over_time(*function, input, parameter.as_ref(), *position, steps, sink)
            }
            _ => sink(self.vector(vector, steps)?),
        }
    }

    fn over_time(
        &self,
        function: OverTime,
        input: &Range,
        parameter: Option<&Scalar>,
        position: Position,
        steps: Steps,
        sink: Sink,
    ) -> Result<()> {
        let numbers = parameter.map(|scalar| match function {
            OverTime::Quantile => self.quantiles(scalar, position, steps),
            _ => self.scalar(scalar, steps),
        });
        let numbers = numbers.transpose()?;
        let parameters = numbers.as_ref().map_or(&[][..], |numbers| &numbers.values);
        let (RangeSource::Samples(Selector { shift, .. }) | RangeSource::Subquery { shift, .. }) = &input.source;
        let windows = self.clock.windows(Some(&input.width), shift, steps)?;
        let walk = Walk { function, windows, steps, parameters, budget: &self.budget };
        match &input.source {
            RangeSource::Samples(selector) => {
                self.doubt_counters(function, self.names(selector), position);
                self.unpack(selector, steps, function.keeps_name(), sink, |all, columns| walk.apply(all, columns))
            }
            RangeSource::Subquery { input: inner, step, shift } => {
                let inner = self.vector(inner, self.clock.subquery(&input.width, step.as_ref(), shift, steps)?)?;
                self.doubt_counters(function, inner.all.iter().map(|column| column.labels.get(NAME)), position);
                let mut results = Columns::new(steps, &self.budget);
                for column in &inner.all {
                    results.add(named(&column.labels, function.keeps_name()))?;
                }
                self.in_parallel(inner.all.iter().zip(&mut results.all).collect(), |(column, result)| {
                    let _memory = self.budget.reserve(2 * size_of_val(&*column.values))?;
                    let (times, values) = column.points(inner.steps).unzip();
                    let samples = Samples { times: Arc::new(times), values, ..Samples::default() };
                    walk.apply(&[samples], std::slice::from_mut(result))
                })?;
                sink(results)
            }
        }
    }

    fn doubt_counters<'a>(&self, function: OverTime, names: impl Iterator<Item = &'a str>, position: Position) {
        let is_counter = |name: &str| ["_total", "_sum", "_count", "_bucket"].iter().any(|end| name.ends_with(end));
        if matches!(function, OverTime::Rate | OverTime::Increase) {
            for name in names.dedup().filter(|name| !name.is_empty() && !is_counter(name)) {
                let text =
                    format!("metric might not be a counter, name does not end in _total/_sum/_count/_bucket: {name:?}");
                self.inform(text, position);
            }
        }
    }

    /// The stored samples of a range selector that is the whole query.
    pub(super) fn raw_samples(&self, selector: &Selector, width: &Duration) -> Result<Vec<Line>> {
        let windows = self.clock.windows(Some(width), &selector.shift, self.clock.query)?;
        let (mut lines, mut points) = (Vec::new(), 0);
        for bundle in self.bundles(selector) {
            let (all, _memory) = bundle.unpack(&self.budget)?;
            for (labels, Samples { times, values, .. }) in bundle.labels().iter().zip(&all) {
                let Some(within) = windows.over(times).next().filter(|within| !within.is_empty()) else { continue };
                points += within.len();
                self.budget.limits().check_answer(lines.len() + 1, points)?;
                lines.push(Line { labels: labels.clone(), points: within.map(|at| (times[at], values[at])).collect() });
            }
        }
        Ok(lines)
    }

    /// Has `fill` turn each bundle's samples into its columns.
    fn unpack(
        &self,
        selector: &Selector,
        steps: Steps,
        keeps_name: bool,
        sink: Sink,
        fill: impl Fn(&[Samples], &mut [Column]) -> Result<()> + Sync,
    ) -> Result<()> {
        // The columns of a batch take a few megabytes, unless one bundle for each core takes more.
        let per_bundle = self.bundles(selector).iter().map(|bundle| bundle.labels().len()).max().unwrap_or(1);
        let size = ((1 << 19) / (per_bundle * steps.count()).max(1)).clamp(cores(), cores() * 64);
        for batch in self.bundles(selector).chunks(size) {
            let filled = self.in_parallel(batch.iter().collect(), |bundle| {
                let mut columns = Columns::new(steps, &self.budget);
                for labels in bundle.labels() {
                    columns.add(named(labels, keeps_name))?;
                }
                let (samples, _memory) = bundle.unpack(&self.budget)?;
                fill(&samples, &mut columns.all).map(|()| columns)
            })?;
            filled.into_iter().try_for_each(&mut *sink)?;
        }
        Ok(())
    }

    fn bundles(&self, selector: &Selector) -> &[Box<dyn Bundle>] {
        self.stored.get(&selector.id).map_or(&[], |stored| &stored.bundles)
    }

    fn names(&self, selector: &Selector) -> impl Iterator<Item = &str> {
        self.bundles(selector).iter().flat_map(|bundle| bundle.labels()).map(|labels| labels.get(NAME))
    }
}

fn named(labels: &Labels, keeps_name: bool) -> Labels {
    if keeps_name { labels.clone() } else { labels.without_name() }
}

fn shares_times(a: &Samples, b: &Samples) -> bool {
    Arc::ptr_eq(&a.times, &b.times) && Arc::ptr_eq(&a.stale, &b.stale)
}

/// Each step at which the series has a value, with the position of that sample.
fn latest(samples: &Samples, windows: Windows) -> Vec<(usize, usize)> {
    let both = windows.over(&samples.times).zip(windows.over(&samples.stale)).enumerate();
    let live = |(step, (mut within, mut marks)): (usize, (std::ops::Range<usize>, std::ops::Range<usize>))| {
        let position = within.next_back()?;
        marks.next_back().is_none_or(|mark| samples.stale[mark] < samples.times[position]).then_some((step, position))
    };
    both.filter_map(live).collect()
}
