//! Prompt tokens per second of prefill, from the best source that each engine has at each time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use finelog_metric::{Basis, Function, MetricQuery};
use finelog_model::answer::Answer;
use finelog_model::budget::Reservation;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::limits::MAX_POINTS;
use finelog_model::notice::Severity;
use finelog_model::series::Series;
use finelog_model::time::{SCRAPE_SPREAD_MS, Step, TimeRange};
use finelog_series::Track;
use finelog_vllm::requests::{Number, Quantity};
use itertools::Itertools;

use super::speeds::{OfRequests, Speeds};
use super::steps::{self, Engine, engine_of};
use super::{FIRST_TOKEN, over_time};
use crate::context::Context;
use crate::request::Chart;
use crate::requests::Wanted;
use crate::together::Together;
use crate::{absence, tracks};

/// The tokens of the prompts that began and their time to the first token, and then the same two of the requests that
/// ended. Prefill time is recorded when a request ends, so it goes with the latter.
const METRICS: [&str; 4] = [
    "prompt_tokens_total",
    "time_to_first_token_seconds_sum",
    "request_prompt_tokens_sum",
    "request_prefill_time_seconds_sum",
];

/// What a request's prompt is divided by, the better first. A client knows only the second.
const OF_REQUESTS: [OfRequests; 2] = [
    OfRequests {
        chart: Chart::PrefillSpeed,
        source: "per request",
        seconds: Quantity::Stored(Number::Prefill),
        tokens: Some(Number::PromptTokens),
    },
    OfRequests {
        chart: Chart::PrefillSpeed,
        source: "per request, with queueing",
        seconds: Quantity::Stored(Number::FirstToken),
        tokens: Some(Number::PromptTokens),
    },
];

const METHOD: &str =
    "-- A sample is a row of scheduler_steps, as prefill_tokens over elapsed_ms. Outside an engine's log, it is a
-- scrape of telemetry_deltas: request_prompt_tokens_sum over request_prefill_time_seconds_sum, or else
-- prompt_tokens_total over time_to_first_token_seconds_sum. The average is all tokens over all time, and the
-- percentiles are of the samples. This query sets the step:";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Steps,
    PrefillTime,
    FirstToken,
}

impl Source {
    fn name(self) -> &'static str {
        match self {
            Self::Steps => "steps",
            Self::PrefillTime => "prefill time",
            Self::FirstToken => "first-token time, with queueing",
        }
    }
}

/// The prefill of one step, or of one time between scrapes. Both of its numbers are above zero.
#[derive(Debug, Clone, Copy)]
struct Prefill {
    time: i64,
    source: Source,
    tokens: f64,
    seconds: f64,
}

struct Prefills {
    /// Each list is in order of time, and comes with a series of its engine.
    engines: Vec<(Arc<Series>, Vec<Prefill>)>,
    _memory: Reservation,
}

#[derive(Debug, Clone, Copy)]
struct Delta {
    time: i64,
    previous: i64,
    /// NaN at a reset.
    amount: f64,
}

/// Requests that know their prefill time come first. Those that do not are the last resort.
pub async fn run(context: &Context, selection: &MetricQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let ([timed, queued], filters) = (&OF_REQUESTS, &selection.filters);
    let wanted =
        |of: &OfRequests| Wanted { basis: selection.basis, quantity: of.seconds, ..Wanted::all(filters, range) };
    let requests = wanted(timed).select(context).await?;
    if requests.only().is_some() {
        return timed.answer(context, &requests, filters, range, step).await;
    }
    if wanted(queued).insists() {
        return queued.answer(context, &wanted(queued).select(context).await?, filters, range, step).await;
    }
    let mut answer = of_samples(context, filters, range, step).await?;
    if answer.lines().is_empty() {
        let requests = wanted(queued).select(context).await?;
        if requests.only().is_some() {
            return queued.answer(context, &requests, filters, range, step).await;
        }
    }
    answer.notices.extend(requests.doubts);
    Ok(answer)
}

/// The average speed of each group with its source: the one that [`run`] would draw, or that has most of its tokens.
pub async fn averages(context: &Context, wanted: Wanted<'_>) -> Result<HashMap<Vec<String>, (f64, &'static str)>> {
    let mut groups = HashMap::<Vec<String>, BTreeMap<Source, (f64, f64)>>::new();
    if !wanted.insists() {
        for (series, prefills) in &find(context, wanted.filters, wanted.range).await?.engines {
            let sums =
                groups.entry(wanted.group_by.iter().map(|key| series.label(key).to_owned()).collect()).or_default();
            for prefill in prefills {
                let (tokens, seconds) = sums.entry(prefill.source).or_default();
                (*tokens, *seconds) = (*tokens + prefill.tokens, *seconds + prefill.seconds);
            }
        }
    }
    let speed = |(group, sums): (Vec<String>, BTreeMap<Source, (f64, f64)>)| {
        let (source, (tokens, seconds)) = sums.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
        Some((group, (tokens / seconds, source.name())))
    };
    let mut speeds: HashMap<_, _> = groups.into_iter().filter_map(speed).collect();
    for (of, is_best) in OF_REQUESTS.iter().zip([true, false]) {
        for (group, seen) in (Wanted { quantity: of.seconds, ..wanted }).select(context).await?.groups {
            let slices = seen.successes();
            let samples =
                slices.iter().flat_map(|slice| of.samples(slice)).map(|(_, tokens, seconds)| (tokens, seconds));
            if let Some((tokens, seconds)) = samples.reduce(|a, b| (a.0 + b.0, a.1 + b.1))
                && (is_best || !speeds.contains_key(&group))
            {
                speeds.insert(group, (tokens / seconds, of.source));
            }
        }
    }
    Ok(speeds)
}

async fn of_samples(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let mean = MetricQuery { basis: Basis::Buckets, ..MetricQuery::new(Function::Mean, FIRST_TOKEN, filters) };
    let first_token = Together::of(context, [mean], range, step);
    let (mut inputs, prefills) = tokio::try_join!(first_token, find(context, filters, range))?;
    let all = || prefills.engines.iter().flat_map(|(_, own)| own);
    let _memory = context.budget.reserve(all().count() * 2 * size_of::<f64>())?;
    if all().next().is_some() && all().all(|prefill| prefill.source == Source::Steps) {
        // The scrapes are not drawn, so their cadence and their flaws do not matter.
        inputs.step = step.covering(range.width() as f64 / MAX_POINTS as f64);
        inputs.answers[0].notices.clear();
    }
    let mut speeds = Speeds::default();
    for (_, own) in &prefills.engines {
        context.budget.checkpoint().await?;
        for same in own.chunk_by(|a, b| a.source == b.source) {
            let samples = same.iter().map(|prefill| (prefill.time, prefill.tokens, prefill.seconds));
            speeds.add(same[0].source.name(), samples, range, inputs.step);
        }
    }
    let sources = [Source::Steps, Source::PrefillTime, Source::FirstToken].map(Source::name);
    let lines = speeds.lines(Chart::PrefillSpeed, &sources, &context.budget).await?;
    let mut answer = over_time(context, lines, &inputs, METHOD).await?;
    if answer.lines().is_empty() && !answer.notices.iter().any(|notice| notice.severity() == Severity::Empty) {
        answer.notices.push(absence::explain(context, METRICS[0], filters, range).await?);
    }
    Ok(answer)
}

/// The prefills in `range`. Scrapes count only outside the time that their engine's log covers.
async fn find(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Prefills> {
    let (mut engines, mut memory) = (Vec::new(), context.budget.reservation());
    let mut logged = BTreeMap::<Engine, (i64, i64)>::new();
    for (engine, chunks) in steps::select(context, filters, range).await?.engines {
        let (mut own, mut span, mut copies) = (Vec::new(), None, context.budget.reservation());
        for piece in steps::in_order(&chunks, range, &mut copies)? {
            context.budget.checkpoint().await?;
            let before = own.len();
            for step in piece.iter() {
                let Some(elapsed_ms) = step.elapsed_ms().filter(|ms| *ms > 0.0) else { continue };
                span = Some((span.map_or(step.time, |(first, _)| first), step.time));
                if let Some(tokens) = step.prefill_tokens().filter(|tokens| *tokens > 0.0) {
                    own.push(Prefill { time: step.time, source: Source::Steps, tokens, seconds: elapsed_ms / 1000.0 });
                }
            }
            memory.grow((own.len() - before) * size_of::<Prefill>())?;
        }
        logged.extend(span.map(|span| (engine, span)));
        engines.push((Arc::clone(&chunks[0].series), own));
    }

    let (mut scraped, mut deltas_memory) =
        (BTreeMap::<Engine, (Arc<Series>, [Vec<Delta>; 4])>::new(), context.budget.reservation());
    let unpack = move |tracks: &[Track]| {
        tracks.iter().map(|track| (Arc::clone(&track.series), deltas(track, range))).collect_vec()
    };
    let keep = |found: Vec<(Arc<Series>, Vec<Delta>)>| {
        for (series, mut deltas) in found {
            deltas_memory.grow(size_of_val(deltas.as_slice()))?;
            let Some(metric) = METRICS.iter().position(|name| *name == series.name) else { continue };
            let own = &mut scraped.entry(engine_of(&series)).or_insert_with(|| (series, Default::default())).1[metric];
            if own.is_empty() { *own = deltas } else { own.append(&mut deltas) }
        }
        Ok(())
    };
    tracks::fold(context, &context.reader, &METRICS, filters, range, unpack, keep).await?;

    let covered = covered_by_logs(&logged, &scraped.keys().collect_vec());
    for ((series, deltas), covered) in scraped.into_values().zip(covered) {
        context.budget.checkpoint().await?;
        let delay_ms = tracks::delay_ms(&series);
        let is_unlogged = |scrape: &Delta| {
            covered.is_none_or(|(first, last)| scrape.time <= first || scrape.previous - delay_ms > last)
        };
        let own = of_scrapes(deltas, is_unlogged);
        memory.grow(size_of_val(own.as_slice()))?;
        engines.push((series, own));
    }
    Ok(Prefills { engines, _memory: memory })
}

fn deltas(track: &Track, range: TimeRange) -> Vec<Delta> {
    let mut deltas = Vec::with_capacity(track.times.len());
    for sample in track.samples().filter(|sample| range.contains(sample.time)) {
        deltas.extend(sample.previous_time.map(|previous| Delta {
            time: sample.time,
            previous,
            amount: sample.delta.unwrap_or(f64::NAN),
        }));
    }
    deltas
}

/// For each of the `scraped` engines, the first and last time of the log that stands in for its scrapes.
///
/// A log and the metrics don't always give an engine the same name. If a job has as many logs without metrics as engines
/// without a log, they are taken for the same engines.
fn covered_by_logs(logged: &BTreeMap<Engine, (i64, i64)>, scraped: &[&Engine]) -> Vec<Option<(i64, i64)>> {
    let spare_logs = logged.iter().filter(|(engine, _)| scraped.binary_search(engine).is_err());
    let spare_logs = spare_logs.map(|((job, _), span)| (job, *span)).into_group_map();
    let unlogged = scraped.iter().filter(|engine| !logged.contains_key(engine)).counts_by(|(job, _)| job);
    let stand_in = |job: &String| {
        let spans = spare_logs.get(job).filter(|spans| Some(&spans.len()) >= unlogged.get(job))?;
        spans.iter().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    };
    scraped.iter().map(|engine| logged.get(engine).copied().or_else(|| stand_in(&engine.0))).collect()
}

/// A scrape's rows are stamped up to a second apart, so each delta joins the nearest of the first metric's.
fn of_scrapes(mut deltas: [Vec<Delta>; 4], is_wanted: impl Fn(&Delta) -> bool) -> Vec<Prefill> {
    for own in &mut deltas {
        own.sort_by_key(|delta| delta.time);
    }
    let scrapes = deltas[0].iter().dedup_by(|a, b| a.time == b.time).collect_vec();
    let mut sums = vec![[f64::NAN; 4]; scrapes.len()];
    let mut is_even = vec![true; scrapes.len()];
    for (metric, own) in deltas.iter().enumerate().filter(|_| !scrapes.is_empty()) {
        let mut nearest = 0;
        for delta in own {
            let distance = |scrape: &Delta| (scrape.time - delta.time).abs();
            while scrapes.get(nearest + 1).is_some_and(|next| distance(next) < distance(scrapes[nearest])) {
                nearest += 1;
            }
            if distance(scrapes[nearest]) <= SCRAPE_SPREAD_MS {
                // A delta that reaches back over a missed scrape covers more work than the others.
                is_even[nearest] &= (delta.previous - scrapes[nearest].previous).abs() <= SCRAPE_SPREAD_MS;
                let sum = &mut sums[nearest][metric];
                *sum = if sum.is_nan() { delta.amount } else { *sum + delta.amount.max(0.0) };
            }
        }
    }
    let prefill = |(scrape, [started, first_token, ended, prefill], is_even): (&Delta, [f64; 4], bool)| {
        let (source, tokens, seconds) = match (prefill.is_nan(), ended.is_nan()) {
            (true, _) => (Source::FirstToken, started, first_token),
            (false, true) => (Source::PrefillTime, started, prefill),
            (false, false) => (Source::PrefillTime, ended, prefill),
        };
        (is_even && tokens > 0.0 && seconds > 0.0 && is_wanted(scrape)).then_some(Prefill {
            time: scrape.time,
            source,
            tokens,
            seconds,
        })
    };
    itertools::izip!(scrapes, sums, is_even).filter_map(prefill).collect()
}
