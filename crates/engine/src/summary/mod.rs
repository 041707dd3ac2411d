//! Answers a `summary` query: the totals, rates, latencies and speeds of each serve, or of two side by side.

mod measure;
mod presence;
mod sides;
mod table;

use std::collections::{BTreeMap, HashMap};

use finelog_metric::{Basis, Function, MetricQuery};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use finelog_vllm::catalogue::HEARTBEAT;
use finelog_vllm::requests::{CLIENT, Number, Quantity};
use itertools::Itertools;
pub use measure::Measure;
use measure::{Figure, Recipe};
use presence::Presence;
pub use sides::Sides;

use crate::absence;
use crate::chart::decode_speed::{PER_REQUEST, PER_TOKEN};
use crate::chart::prefill_speed;
use crate::context::Context;
use crate::request::SummaryQuery;
use crate::requests::{Seen, Selection, Wanted};
use crate::together::Together;

const METHOD: &str = "-- A row for each group that has num_requests_running. Its duration is the part of the range that those samples cover.
-- A rate is that of its query below, times the range's width, over the duration. The decode speed is 1 over a mean
-- time per token, and the prefill speed is the average of the chart prefill_speed.";

const GENERATED: &str = "generation_tokens_total";

/// A log also has the tokens of requests that were abandoned or have not ended.
const LEAST_SHARE_OF_TOKENS: f64 = 0.9;

#[derive(Debug)]
pub struct Summary {
    /// The labels that tell the serves apart.
    pub keys: Vec<String>,
    pub measures: Vec<&'static Measure>,
    /// The one that was seen last comes first. In a comparison they are the serve, and then its baseline if there is one.
    pub serves: Vec<Serve>,
    pub is_comparison: bool,
    pub notices: Vec<Notice>,
    basis: Basis,
    sql: String,
}

/// One serve, or whatever else the query groups by.
#[derive(Debug)]
pub struct Serve {
    /// A value for each of the keys. In a comparison it is the title of its side.
    pub labels: Vec<String>,
    /// `None` for a side of a comparison that has no samples.
    pub presence: Option<Presence>,
    /// One for each of the measures.
    pub figures: Vec<Option<Figure>>,
}

pub async fn run(context: &Context, query: &SummaryQuery, range: TimeRange) -> Result<Summary> {
    let SummaryQuery { filters, group_by, measures, basis, baseline } = query;
    let (keys, is_comparison) = (if baseline.is_some() { Vec::new() } else { group_by.clone() }, baseline.is_some());
    let (serves, notices, sql) = (Vec::new(), Vec::new(), METHOD.to_owned());
    let mut summary = Summary { keys, measures: measures.clone(), basis: *basis, serves, is_comparison, notices, sql };
    if is_comparison {
        let sides = Sides::find(context, filters, baseline.as_deref(), range).await?;
        summary.notices = sides.notices;
        for side in sides.all {
            let labels = vec![side.title()];
            let present = side.presence.map(|presence| (Vec::new(), presence)).into_iter().collect();
            let serve = summary.measure(context, &side.filters, present, range).await?.pop();
            let absent = || Serve { labels: Vec::new(), presence: None, figures: vec![None; measures.len()] };
            summary.serves.push(Serve { labels, ..serve.unwrap_or_else(absent) });
        }
    } else {
        let present = presence::find(context, filters, group_by, range).await?;
        context.budget.limits().check_answer(present.len(), 0)?;
        if present.is_empty() {
            summary.notices.push(absence::explain(context, HEARTBEAT, filters, range).await?);
        }
        summary.serves = summary.measure(context, filters, present, range).await?;
        summary.serves.sort_by_key(|serve| std::cmp::Reverse(serve.presence.as_ref().map(|presence| presence.last)));
    }
    // The bounds say this, and more exactly.
    summary.notices.retain(|notice| ![Code::QuantileInFirstBucket, Code::QuantileBeyondBuckets].contains(&notice.code));
    for notice in summary.notices.iter_mut().filter(|notice| notice.code == Code::PassedReset) {
        notice.text = "The rates leave out the work just after a restart, which the totals count.".into();
    }
    summary.notices = summary.notices.into_iter().unique_by(|notice| notice.text.clone()).collect();
    Ok(summary)
}

impl Summary {
    /// The figures of each group that is `present`. It keeps their notices and their SQL.
    async fn measure(
        &mut self,
        context: &Context,
        filters: &[Filter],
        present: BTreeMap<Vec<String>, Presence>,
        range: TimeRange,
    ) -> Result<Vec<Serve>> {
        if present.is_empty() {
            return Ok(Vec::new());
        }
        let recipes = self.measures.iter().map(|measure| measure.recipe).collect_vec();
        let queries = queries(&recipes).into_iter();
        let queries = queries.map(|query| {
            let basis = Quantity::of_metric(&query.metric).map_or(Basis::Auto, |_| self.basis);
            MetricQuery { filters: filters.to_vec(), group_by: self.keys.clone(), basis, ..query }
        });
        let queries = queries.collect_vec();
        let inputs = Together::of(context, queries.clone(), range, Step::MINUTE).await?;
        self.notices.extend(inputs.notices());
        self.sql += &format!("\n{};\n", inputs.sql());
        let mut figures = HashMap::new();
        for (query, input) in queries.iter().zip(&inputs.answers) {
            for line in &input.lines.lines {
                let bounds = input.lines.bounds.get(&line.labels).copied();
                let is_of_client =
                    input.observers.get(&line.labels[..self.keys.len()]).is_some_and(|own| own == CLIENT);
                let figure =
                    line.points.first().map(|&(_, value)| Figure { bounds, is_of_client, ..Figure::exact(value) });
                figures
                    .extend(figure.map(|figure| ((query.metric.clone(), query.function, line.labels.clone()), figure)));
            }
        }
        let wanted = Wanted { group_by: &self.keys, basis: self.basis, ..Wanted::all(filters, range) };
        let prefill_speeds = match recipes.contains(&Recipe::PrefillSpeed) {
            true => prefill_speed::averages(context, wanted).await?,
            false => HashMap::new(),
        };
        let needs_requests = recipes.iter().any(|recipe| match *recipe {
            Recipe::Total(counter) | Recipe::Rate(counter) => present.keys().any(|group| {
                !figures.contains_key(&(
                    counter.to_owned(),
                    recipe.query().and_then(|query| query.function),
                    group.clone(),
                ))
            }),
            other => other == Recipe::Failures,
        });
        let basis = if needs_requests { Basis::Auto } else { Basis::Buckets };
        let mut requests = Wanted { basis, ..wanted }.select(context).await?;
        self.drop_parts(context, &mut requests, filters, range).await?;

        let serve = |(labels, presence): (Vec<String>, Presence)| {
            let of_query = |recipe: Recipe| {
                let (query, mut labels) = (recipe.query()?, labels.clone());
                if let Recipe::Quantile(_, quantile) = recipe {
                    labels.push(quantile.to_string());
                }
                figures.get(&(query.metric, query.function, labels)).copied()
            };
            let of_requests = |counter| total_of(requests.groups.get(&labels)?, counter);
            let duration_ms = (presence.to - presence.from) as f64;
            let figure = |&recipe: &Recipe| match recipe {
                Recipe::Duration => Some(Figure::exact(duration_ms / 1000.0)),
                Recipe::Replicas => {
                    (!presence.replicas.is_empty()).then(|| Figure::exact(presence.replicas.len() as f64))
                }
                Recipe::Total(counter) => of_query(recipe).or_else(|| of_requests(counter).map(Figure::exact)),
                Recipe::Failures => requests.failures.get(&labels).map(|count| Figure::exact(*count as f64)),
                Recipe::Rate(_) if duration_ms == 0.0 => None,
                Recipe::Rate(counter) => {
                    let work = of_query(recipe).map(|rate| rate.value * range.width() as f64);
                    Some(Figure::exact(work.or_else(|| Some(of_requests(counter)? * 1000.0))? / duration_ms))
                }
                Recipe::PrefillSpeed => prefill_speeds
                    .get(&labels)
                    .map(|&(speed, source)| Figure { source: Some(source), ..Figure::exact(speed) }),
                Recipe::DecodeSpeed => [PER_REQUEST, PER_TOKEN].into_iter().find_map(|(source, histogram)| {
                    let mean = of_query(Recipe::Mean(histogram)).filter(|mean| mean.value > 0.0)?;
                    Some(Figure { value: 1.0 / mean.value, source: Some(source), ..mean })
                }),
                _ => of_query(recipe),
            };
            let figures = recipes.iter().map(figure).collect();
            Serve { labels, presence: Some(presence), figures }
        };
        Ok(present.into_iter().map(serve).collect())
    }

    /// Drops the requests of each group whose log shows far more tokens. They are a part, and give none of its totals.
    async fn drop_parts(
        &mut self,
        context: &Context,
        requests: &mut Selection,
        filters: &[Filter],
        range: TimeRange,
    ) -> Result<()> {
        self.notices.extend(requests.doubts.iter().filter(|notice| notice.code == Code::PartOfRequests).cloned());
        if requests.groups.keys().all(|group| requests.scraped.contains(group)) {
            return Ok(());
        }
        let total = MetricQuery::new(Function::Total, GENERATED, filters);
        let total = MetricQuery { group_by: self.keys.clone(), instant: true, ..total };
        for line in &Together::of(context, [total], range, Step::MINUTE).await?.answers[0].lines.lines {
            let seen = requests.groups.get(&line.labels).filter(|_| !requests.scraped.contains(&line.labels));
            let tokens = seen.and_then(|seen| total_of(seen, GENERATED)).zip(line.points.first());
            if let Some((own, (_, all))) = tokens.filter(|(own, (_, all))| *own < LEAST_SHARE_OF_TOKENS * all) {
                let text = format!(
                    "The single requests have only {} of the generated tokens, so the latencies are of a part.",
                    Unit::Ratio.write(own / all)
                );
                self.notices.push(Notice::new(Code::PartOfRequests, text).naming([line.labels.join(" ")]));
                requests.groups.remove(&line.labels);
            }
        }
        Ok(())
    }
}

/// The fewest metric queries that give all of `recipes`.
fn queries(recipes: &[Recipe]) -> Vec<MetricQuery> {
    let means = [PER_REQUEST, PER_TOKEN].map(|(_, histogram)| Recipe::Mean(histogram));
    let mut queries: Vec<MetricQuery> = Vec::new();
    for recipe in recipes.iter().chain(means.iter().filter(|_| recipes.contains(&Recipe::DecodeSpeed))) {
        let Some(query) = recipe.query() else { continue };
        let known = queries.iter().position(|known| (&known.metric, known.function) == (&query.metric, query.function));
        let position = known.unwrap_or_else(|| {
            queries.push(query);
            queries.len() - 1
        });
        if let Recipe::Quantile(_, quantile) = recipe {
            queries[position].quantiles.push(*quantile);
        }
    }
    queries
}

/// What the requests that succeeded would have added to `counter`, if they tell.
fn total_of(seen: &Seen, counter: &str) -> Option<f64> {
    let sum = |number| seen.successes().iter().flat_map(|slice| slice.numbers(number)).sum::<f64>();
    let total = match counter {
        "request_success_total" => seen.succeeded() as f64,
        "prompt_tokens_total" => sum(Number::PromptTokens),
        GENERATED => sum(Number::OutputTokens),
        _ => return None,
    };
    (!total.is_nan()).then_some(total)
}
