//! The average and the exact percentiles of speeds that were measured one by one.

use std::collections::BTreeMap;

use finelog_metric::exact_quantile;
use finelog_model::answer::{Answer, Body, Line, Shape};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::limits::MAX_POINTS;
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use finelog_series::requests::Slice;
use finelog_vllm::requests::{Number, Quantity};

use super::{QUANTILES, STATISTICS, line};
use crate::context::Context;
use crate::request::Chart;
use crate::requests::{Selection, exact, why_none};

/// What is drawn of each request.
pub struct OfRequests {
    pub chart: Chart,
    /// The name that its lines get.
    pub source: &'static str,
    /// The time that the tokens take.
    pub seconds: Quantity,
    /// Without this, the time is that of one token.
    pub tokens: Option<Number>,
}

impl OfRequests {
    pub fn samples<'a>(&self, slice: &'a Slice) -> impl Iterator<Item = (i64, f64, f64)> + use<'a> {
        let (quantity, tokens) = (self.seconds, self.tokens.map(|number| slice.numbers(number)));
        let samples = slice.times().iter().zip(slice.inputs(quantity)).enumerate();
        let samples =
            samples.map(move |(row, (time, inputs))| (*time, tokens.map_or(1.0, |own| own[row]), quantity.of(inputs)));
        samples.filter(|(_, tokens, seconds)| *tokens > 0.0 && *seconds > 0.0)
    }

    pub async fn answer(
        &self,
        context: &Context,
        selection: &Selection,
        filters: &[Filter],
        range: TimeRange,
        step: Step,
    ) -> Result<Answer> {
        let (mut speeds, step) = (Speeds::default(), step.covering(range.width() as f64 / MAX_POINTS as f64));
        let _memory =
            context.budget.reserve(selection.only().map_or(0, |seen| seen.succeeded()) * 2 * size_of::<f64>())?;
        for slice in selection.only().iter().flat_map(|seen| seen.successes()) {
            context.budget.checkpoint().await?;
            speeds.add(self.source, self.samples(&slice), range, step);
        }
        let (lines, mut notices) = (speeds.lines(self.chart, &[], &context.budget).await?, selection.notices());
        notices.extend(exact::unknown(selection, self.seconds));
        if lines.is_empty() {
            notices.push(why_none(context, filters, range).await);
        }
        let sql = format!(
            "-- A sample is a row of the view requests without an error, as {} over {}.\n\
             -- The average is all tokens over all time, and the percentiles are of the samples.",
            self.tokens.map_or("1", Number::key),
            self.seconds.sql()
        );
        Ok(Answer { notices, sql, step: Some(step), ..Answer::new(Body::Lines(Shape::TimeSeries, lines)) })
    }
}

/// For each source and step: all tokens, all seconds, and each speed.
#[derive(Default)]
pub struct Speeds(BTreeMap<(&'static str, i64), (f64, f64, Vec<f64>)>);

impl Speeds {
    /// Adds samples of one source, each with its time, its tokens and its seconds, which are above zero. It is quickest if the times ascend.
    pub fn add(
        &mut self,
        source: &'static str,
        samples: impl Iterator<Item = (i64, f64, f64)>,
        range: TimeRange,
        step: Step,
    ) {
        let mut samples = samples.peekable();
        while let Some(&(first, ..)) = samples.peek() {
            let (start, end) = range.step_of(first, Some(step));
            let (all_tokens, all_seconds, speeds) = self.0.entry((source, start)).or_default();
            while let Some((_, tokens, seconds)) = samples.next_if(|(time, ..)| (start..end).contains(time)) {
                (*all_tokens, *all_seconds) = (*all_tokens + tokens, *all_seconds + seconds);
                speeds.push(tokens / seconds);
            }
        }
    }

    /// The lines of each of `sources` in turn.
    pub async fn lines(self, chart: Chart, sources: &[&'static str], budget: &Budget) -> Result<Vec<Line>> {
        let mut lines = BTreeMap::<_, Vec<(i64, f64)>>::new();
        for ((source, time), (tokens, seconds, mut speeds)) in self.0 {
            budget.checkpoint().await?;
            let values = std::iter::once(tokens / seconds)
                .chain(QUANTILES.map(|quantile| exact_quantile(&mut speeds, quantile)));
            for (statistic, value) in values.enumerate() {
                let rank = sources.iter().position(|known| *known == source);
                lines.entry((rank, source, statistic)).or_default().push((time, value));
            }
        }
        let lines = lines.into_iter().map(|((_, source, statistic), points)| {
            line(chart, &[("statistic", STATISTICS[statistic]), ("source", source)], Unit::PerSecond("tokens"), points)
        });
        Ok(lines.collect())
    }
}
