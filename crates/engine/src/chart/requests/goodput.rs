//! The share and the rate of the requests that meet both limits: on the first token, and on the time per output token.

use std::collections::BTreeMap;

use finelog_model::answer::{Answer, Body, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::limits::MAX_POINTS;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use finelog_series::requests::{Request, Slice};
use finelog_vllm::requests::{Number, Quantity};

use super::select;
use crate::chart::line;
use crate::context::Context;
use crate::request::{Chart, ChartQuery};
use crate::requests::{Selection, exact, requests};

const METHOD: &str =
    "-- A row of the view requests is good if it has no error, and first_token_s and decode_s / (output_tokens - 1)
-- are within their limits. The share is of all rows, and the rate is over the time in which they were served.";

/// The limits that a good request stays within, in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Targets {
    pub first_token: Option<f64>,
    pub per_token: Option<f64>,
}

impl Targets {
    fn limits(self) -> impl Iterator<Item = (Quantity, f64)> {
        let quantities = [Quantity::Stored(Number::FirstToken), Quantity::TimePerOutputToken];
        quantities
            .into_iter()
            .zip([self.first_token, self.per_token])
            .filter_map(|(quantity, limit)| Some((quantity, limit?)))
    }

    pub(super) fn are_set(self) -> bool {
        self != Self::default()
    }

    /// For a request that did not fail. One with a single token has no time per token to exceed.
    pub(super) fn are_met(self, request: &Request<'_>) -> bool {
        self.limits().all(|(quantity, limit)| {
            let inputs = quantity.inputs().map(|number| request.number(number));
            quantity.is_known(inputs) && (quantity.of(inputs).is_nan() || quantity.of(inputs) <= limit)
        })
    }

    /// Warns of the requests that the share counts as bad for want of a number, and of those that it does not see.
    pub(super) fn doubts(self, selection: &Selection) -> Vec<Notice> {
        let unknown = self.limits().filter(|(quantity, _)| exact::unknown(selection, *quantity).is_some());
        let text = |quantity: Quantity| {
            format!("Requests whose records lack {} do not count as good.", quantity.inputs()[0].key())
        };
        let mut texts: Vec<String> = unknown.map(|(quantity, _)| text(quantity)).collect();
        let (own, most) =
            (selection.only().map_or(0, |seen| seen.failed()), selection.failures.values().sum::<usize>());
        if own < most {
            let unseen = requests(most - own);
            texts.push(format!(
                "Goodput does not count {unseen} that only the other observer saw fail: choose that observer."
            ));
        }
        texts.into_iter().map(|text| Notice::new(Code::PartOfRequests, text)).collect()
    }
}

pub async fn goodput(context: &Context, query: &ChartQuery, range: TimeRange, step: Step) -> Result<Answer> {
    if !query.targets.are_set() {
        return Err(Error::invalid("goodput needs a limit in seconds: set firstTokenLimit, perTokenLimit or both"));
    }
    let (selection, mut notices) = select(context, &query.selection.filters, range).await?;
    notices.extend(query.targets.doubts(&selection));
    let step = (!query.selection.instant).then(|| step.covering(range.width() as f64 / MAX_POINTS as f64));
    let mut points = Vec::new();
    if let Some((seen, (from, to))) = selection.only().and_then(|seen| Some((seen, seen.span(range)?))) {
        // For each step, the good requests and all.
        let mut counts = BTreeMap::<i64, (f64, f64)>::new();
        for slice in seen.slices() {
            context.budget.checkpoint().await?;
            let successes = slice.successes();
            let verdicts =
                successes.iter().flat_map(Slice::requests).map(|own| (own.time(), query.targets.are_met(&own)));
            for (time, is_good) in verdicts.chain(slice.failures().map(|request| (request.time(), false))) {
                let (good, all) = counts.entry(range.step_of(time, step).0).or_default();
                (*good, *all) = (*good + f64::from(is_good), *all + 1.0);
            }
        }
        points = match (query.chart, step) {
            (Chart::GoodputShare, _) => counts.into_iter().map(|(time, (good, all))| (time, good / all)).collect(),
            (_, None) => counts
                .into_iter()
                .filter(|_| to > from)
                .map(|(time, (good, _))| (time, good * 1000.0 / (to - from) as f64))
                .collect(),
            (_, Some(step)) => {
                let rate = |start: i64| {
                    let width_ms = (start + step.ms()).min(range.to()) - start.max(range.from());
                    (start, counts.get(&start).map_or(0.0, |(good, _)| good * 1000.0 / width_ms as f64))
                };
                (step.floor(from.max(range.from()))..=to.min(range.to() - 1))
                    .step_by(step.ms() as usize)
                    .map(rate)
                    .collect()
            }
        };
    }
    let (name, unit) = match query.chart {
        Chart::GoodputShare => ("within limits", Unit::Ratio),
        _ => ("good requests", Unit::PerSecond("requests")),
    };
    let lines = (!points.is_empty()).then(|| line(query.chart, &[("statistic", name)], unit, points));
    let body =
        Body::Lines(if step.is_some() { Shape::TimeSeries } else { Shape::Instant }, lines.into_iter().collect());
    Ok(Answer { notices, sql: METHOD.into(), step, ..Answer::new(body) })
}
