//! Where a series goes stale: at the first scrape that it missed.
//!
//! A scraper writes a mark there. A store has none, so the time is worked out from what other rows witness.
//!
//! - If the series' target was scraped again without it, the series is stale from that scrape.
//! - If the target fell silent for longer than the lookback, the series is stale from when its next scrape was due, or
//!   from when a new process of its job began, if that is sooner.
//! - A silence that began less than a lookback ago may be rows that have not arrived yet. It ends a series only if its
//!   task has a new process, or the rest of the job has gone well past it.

use std::collections::HashMap;
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::{Selector, SeriesReader, StoredSeries};
use finelog_model::series::Series;
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange, now_ms};
use finelog_series::{Producer, gather};
use finelog_vllm::catalogue::{HEARTBEAT, LOG_PREFIX, SOURCE_AVAILABLE};
use finelog_vllm::settings;

use crate::context::Context;

/// How much later than another's one target's rows may arrive.
const ARRIVAL_SKEW_MS: i64 = 60_000;

/// What is scraped as one: a cluster, a resource, and in a file of many processes their `pod` and `instance`.
type Target = [String; 4];

/// A cluster and a job.
type Job = [String; 2];

/// The series that tell when targets were scraped, and when processes ran.
pub struct Witnesses {
    scrapes: HashMap<Target, StoredSeries>,
    lives: HashMap<Job, Arc<Vec<Life>>>,
    lookback_ms: i64,
    now: i64,
}

/// When one process was seen.
#[derive(Clone)]
struct Life {
    series: Arc<Series>,
    first: i64,
    last: i64,
}

/// What is known about one series.
pub struct Witness {
    series: Arc<Series>,
    /// When its endpoint was scraped, if that has several targets, and when its target was.
    scrapes: [Option<StoredSeries>; 2],
    lives: Arc<Vec<Life>>,
    lookback_ms: i64,
    now: i64,
}

fn target(series: &Series) -> Target {
    [&series.cluster, &series.resource_json, series.label("pod"), series.label("instance")].map(String::from)
}

fn job(series: &Series) -> Job {
    [&series.cluster, series.label("job_id")].map(String::from)
}

impl Witnesses {
    /// Of `filters`, only those on the job count, so that no other can hide a successor.
    pub async fn read(
        context: &Context,
        mut filters: Vec<Filter>,
        scan: TimeRange,
        lookback_ms: i64,
    ) -> Result<(Self, Reservation)> {
        filters.retain(|filter| filter.key == "job_id");
        let (mut scrapes, mut lives) = (HashMap::<Target, StoredSeries>::new(), HashMap::<Job, Vec<Life>>::new());
        let selector = Selector::new(Some([SOURCE_AVAILABLE, HEARTBEAT].map(String::from).into()), filters, scan);
        let selected = context.reader.select(&selector, &context.budget).await?;
        for stored in gather(selected.series, scan).into_iter().flat_map(Producer::into_members) {
            let Some((first, last)) = stored.span() else { continue };
            lives.entry(job(&stored.series)).or_default().push(Life {
                series: Arc::clone(&stored.series),
                first,
                last,
            });
            // Only the collector's own row is there when a scrape fails.
            let worth = |stored: &StoredSeries| (stored.series.name == SOURCE_AVAILABLE, stored.len());
            if scrapes.get(&target(&stored.series)).is_none_or(|known| worth(known) < worth(&stored)) {
                scrapes.insert(target(&stored.series), stored);
            }
        }
        let lives = lives.into_iter().map(|(job, all)| (job, Arc::new(all))).collect();
        Ok((Self { scrapes, lives, lookback_ms, now: now_ms() }, selected.memory))
    }

    /// `None` for occurrences, which come when they come.
    pub fn of(&self, series: &Arc<Series>) -> Option<Witness> {
        let is_scraped = !series.name.starts_with(LOG_PREFIX) && series.name != settings::METRIC;
        let own = target(series);
        let endpoint = [own[0].clone(), own[1].clone(), String::new(), String::new()];
        let endpoint = Some(&endpoint).filter(|endpoint| **endpoint != own);
        (!series.sample_type.is_occurrence()).then(|| Witness {
            series: Arc::clone(series),
            scrapes: [endpoint, Some(&own)].map(|key| self.scrapes.get(key.filter(|_| is_scraped)?).cloned()),
            lives: self.lives.get(&job(series)).cloned().unwrap_or_default(),
            lookback_ms: self.lookback_ms,
            now: self.now,
        })
    }
}

impl Witness {
    /// The times at which a series with samples at `times` went stale.
    pub fn stale_times(&self, times: &[i64], budget: &Budget) -> Result<Vec<i64>> {
        let mut memory = budget.reservation();
        let [endpoint, own] = &self.scrapes;
        let mut times_of = |stored: &Option<StoredSeries>| {
            stored.as_ref().map_or(Ok(Vec::new()), |stored| stored.samples(&mut memory).map(|samples| samples.times))
        };
        // Samples that came with times of their own were scraped by someone else, and the endpoint says nothing of them.
        let mut scrapes = times_of(endpoint)?;
        if !times.iter().all(|time| scrapes.binary_search(time).is_ok()) {
            scrapes = times_of(own)?;
        }
        let (mut marks, mut later) = (Vec::new(), &scrapes[..]);
        for (nth, &time) in times.iter().enumerate() {
            let (interval, next) = (nth.checked_sub(1).map(|before| time - times[before]), times.get(nth + 1));
            let spread =
                interval.or(next.map(|next| next - time)).map_or(SCRAPE_SPREAD_MS, |gap| SCRAPE_SPREAD_MS.min(gap / 2));
            while later.first().is_some_and(|scrape| *scrape <= time + spread) {
                later = &later[1..];
            }
            let mark = match (next.filter(|next| **next - time <= self.lookback_ms), later) {
                // One scrape belongs to the next sample, even if that sample has a time of its own.
                (Some(next), [missed, another, ..]) if *another <= next + spread && missed < next => Some(*missed),
                (Some(_), _) => None,
                (None, [missed, ..])
                    if missed - time <= self.lookback_ms && next.is_none_or(|next| missed + spread < *next) =>
                {
                    Some(*missed)
                }
                (None, _) => {
                    let of_target =
                        scrapes[..scrapes.len() - later.len()].last_chunk().map(|[before, last]| last - before);
                    self.end(time, of_target.or(interval), spread).filter(|end| next.is_none_or(|next| end < next))
                }
            };
            marks.extend(mark);
        }
        Ok(marks)
    }

    /// When a series went stale whose target is silent after `last`.
    fn end(&self, last: i64, interval: Option<i64>, spread: i64) -> Option<i64> {
        let newcomers = || self.lives.iter().filter(|life| life.first > last + spread);
        let overdue = last + 2 * interval.unwrap_or(self.lookback_ms);
        let is_same_task = |life: &Life| {
            ["task_id", "pod", "instance"].iter().all(|key| life.series.label(key) == self.series.label(key))
        };
        let has_ended = self.now - last > self.lookback_ms
            || newcomers().any(|life| is_same_task(life) || life.last > overdue)
            || self.lives.iter().any(|life| life.last > overdue + ARRIVAL_SKEW_MS);
        newcomers().map(|life| life.first).chain(interval.map(|interval| last + interval)).min().filter(|_| has_ended)
    }
}
