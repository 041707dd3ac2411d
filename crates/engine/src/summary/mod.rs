//! Answers a `summary` query: the totals, rates, latencies and speeds of each serve, or of two side by side.

mod measure;
mod presence;
mod sides;
mod table;

use std::collections::{BTreeMap, HashMap};

use finelog_metric::MetricQuery;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{Step, TimeRange};
use finelog_vllm::catalogue::HEARTBEAT;
use itertools::Itertools;
pub use measure::Measure;
use measure::{Figure, Recipe};
use presence::Presence;
pub use sides::Sides;

use crate::absence;
use crate::chart::decode_speed::{PER_REQUEST, PER_TOKEN};
use crate::chart::prefill_speed::{self, Source};
use crate::context::Context;
use crate::request::SummaryQuery;
use crate::together::Together;

const METHOD: &str = "-- A row for each group that has num_requests_running. Its duration is the part of the range that those samples cover.
-- A rate is that of its query below, times the range's width, over the duration. The decode speed is 1 over a mean
-- time per token, and the prefill speed is the average of the chart prefill_speed.";

#[derive(Debug)]
pub struct Summary {
    /// The labels that tell the serves apart.
    pub keys: Vec<String>,
    pub measures: Vec<&'static Measure>,
    /// The one that was seen last comes first. In a comparison they are the serve, and then its baseline if there is one.
    pub serves: Vec<Serve>,
    pub is_comparison: bool,
    pub notices: Vec<Notice>,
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
    let SummaryQuery { filters, group_by, measures, baseline } = query;
    let (keys, is_comparison) = (if baseline.is_some() { Vec::new() } else { group_by.clone() }, baseline.is_some());
    let (serves, notices, sql) = (Vec::new(), Vec::new(), METHOD.to_owned());
    let mut summary = Summary { keys, measures: measures.clone(), serves, is_comparison, notices, sql };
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
        let queries = queries
            .map(|query| MetricQuery { filters: filters.to_vec(), group_by: self.keys.clone(), ..query })
            .collect_vec();
        let inputs = Together::of(context, queries.clone(), range, Step::MINUTE).await?;
        self.notices.extend(inputs.notices());
        self.sql += &format!("\n{};\n", inputs.sql());
        let mut figures = HashMap::new();
        for (query, input) in queries.iter().zip(&inputs.answers) {
            for line in &input.lines.lines {
                let bounds = input.lines.bounds.get(&line.labels).copied();
                let figure = line.points.first().map(|&(_, value)| Figure { bounds, ..Figure::exact(value) });
                figures
                    .extend(figure.map(|figure| ((query.metric.clone(), query.function, line.labels.clone()), figure)));
            }
        }
        let prefill_speeds = match recipes.contains(&Recipe::PrefillSpeed) {
            true => prefill_speeds(context, filters, &self.keys, range).await?,
            false => HashMap::new(),
        };

        let serve = |(labels, presence): (Vec<String>, Presence)| {
            let of_query = |recipe: Recipe| {
                let (query, mut labels) = (recipe.query()?, labels.clone());
                if let Recipe::Quantile(_, quantile) = recipe {
                    labels.push(quantile.to_string());
                }
                figures.get(&(query.metric, query.function, labels)).copied()
            };
            let duration_ms = (presence.to - presence.from) as f64;
            let figure = |&recipe: &Recipe| match recipe {
                Recipe::Duration => Some(Figure::exact(duration_ms / 1000.0)),
                Recipe::Replicas => Some(Figure::exact(presence.replicas.len() as f64)),
                Recipe::Rate(_) if duration_ms == 0.0 => None,
                Recipe::Rate(_) => Some(Figure::exact(of_query(recipe)?.value * range.width() as f64 / duration_ms)),
                Recipe::PrefillSpeed => prefill_speeds.get(&labels).copied(),
                Recipe::DecodeSpeed => [PER_REQUEST, PER_TOKEN].into_iter().find_map(|(source, histogram)| {
                    let seconds = of_query(Recipe::Mean(histogram)).filter(|mean| mean.value > 0.0)?.value;
                    Some(Figure { source: Some(source), ..Figure::exact(1.0 / seconds) })
                }),
                _ => of_query(recipe),
            };
            let figures = recipes.iter().map(figure).collect();
            Serve { labels, presence: Some(presence), figures }
        };
        Ok(present.into_iter().map(serve).collect())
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

/// The average speed of each group, from the source that has most of its tokens.
async fn prefill_speeds(
    context: &Context,
    filters: &[Filter],
    keys: &[String],
    range: TimeRange,
) -> Result<HashMap<Vec<String>, Figure>> {
    let mut groups = HashMap::<Vec<String>, BTreeMap<Source, (f64, f64)>>::new();
    for (series, prefills) in &prefill_speed::find(context, filters, range).await?.engines {
        let sums = groups.entry(keys.iter().map(|key| series.label(key).to_owned()).collect()).or_default();
        for prefill in prefills {
            let (tokens, seconds) = sums.entry(prefill.source).or_default();
            (*tokens, *seconds) = (*tokens + prefill.tokens, *seconds + prefill.seconds);
        }
    }
    let speed = |(group, sums): (Vec<String>, BTreeMap<Source, (f64, f64)>)| {
        let (source, (tokens, seconds)) = sums.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
        Some((group, Figure { source: Some(source.name()), ..Figure::exact(tokens / seconds) }))
    };
    Ok(groups.into_iter().filter_map(speed).collect())
}
