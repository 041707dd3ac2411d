//! Selects the single requests that an answer may be made of: for each group, those of one observer that saw them all.

mod counts;
mod coverage;
pub mod exact;
mod sources;

use std::collections::{BTreeMap, BTreeSet};

use counts::{Counted, Job, job_of};
use coverage::Candidates;
use finelog_metric::{Basis, Choice};
use finelog_model::budget::Reservation;
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::labels::{Filter, Test, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_model::unit::rounded;
use finelog_series::requests::Slice;
use finelog_vllm::requests::{CLIENT, Number, OBSERVER, Quantity};
use itertools::Itertools;
use sources::Ambiguous;
pub use sources::Source;

use crate::absence::seen_outside;
use crate::context::Context;
use crate::inventory::request_sightings;

/// Traffic that pauses for longer than this has ended.
const PAUSE_MS: i64 = 30_000;

/// What is wanted of the requests.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub filters: &'a [Filter],
    pub group_by: &'a [String],
    pub range: TimeRange,
    pub basis: Basis,
    /// A request that lacks this does not help to cover the selection.
    pub quantity: Quantity,
    /// The histogram that the requests would stand in for.
    pub histogram: Option<&'a str>,
}

#[derive(Default)]
pub struct Selection {
    /// By the values of the labels that are grouped by.
    pub groups: BTreeMap<Vec<String>, Seen>,
    /// The groups in which scrapes counted requests.
    pub scraped: BTreeSet<Vec<String>>,
    /// The failed requests of each group, if an observer that can know of them was there.
    pub failures: BTreeMap<Vec<String>, usize>,
    /// Why requests are not used, or that they are only a part.
    pub doubts: Vec<Notice>,
    /// Whether the rows' own labels would select them in the same way, and group them.
    pub filters_need_no_metrics: bool,
    groups_need_no_metrics: bool,
    _memory: Vec<Reservation>,
}

/// The requests of one group, as one observer saw them.
pub struct Seen {
    pub observer: String,
    /// Their requests ended in the range.
    pub sources: Vec<Source>,
    /// The same, with the requests that ended within the lookback before and after.
    pub nearby: Vec<Source>,
}

impl Seen {
    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.sources.iter().flat_map(|source| &source.slices)
    }

    pub fn successes(&self) -> Vec<Slice> {
        self.slices().flat_map(Slice::successes).collect()
    }

    pub fn failed(&self) -> usize {
        failed(&self.sources)
    }

    pub fn succeeded(&self) -> usize {
        succeeded(&self.sources)
    }

    /// The time in which these requests were served. It ends at an edge of `range` across which the traffic goes on.
    pub fn span(&self, range: TimeRange) -> Option<(i64, i64)> {
        let (start, end) = extent(self.slices().cloned())?;
        let nearby = |from, to| {
            let part = TimeRange::new(from, to).ok()?;
            extent(self.nearby.iter().flat_map(|source| &source.slices).map(|slice| slice.within(part)))
        };
        let began_earlier =
            nearby(TimeRange::ALL.from(), range.from()).is_some_and(|(_, last)| start - last <= PAUSE_MS);
        let goes_on = nearby(range.to(), TimeRange::ALL.to()).is_some_and(|(next, _)| next - end <= PAUSE_MS);
        Some((if began_earlier { range.from() } else { start }, if goes_on { range.to() } else { end }))
    }
}

/// The first start and the last end.
fn extent(slices: impl Iterator<Item = Slice>) -> Option<(i64, i64)> {
    let of_slice = |slice: Slice| {
        let rows = itertools::izip!(slice.times(), slice.numbers(Number::StartMs), slice.numbers(Number::Latency));
        let starts = rows.map(|(end, start, latency)| match start.is_nan() {
            true => *end as f64 - latency.max(0.0) * 1000.0,
            false => start.min(*end as f64),
        });
        Some((starts.reduce(f64::min)?.max(TimeRange::ALL.from() as f64) as i64, *slice.times().last()?))
    };
    slices.filter_map(of_slice).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn failed(sources: &[Source]) -> usize {
    sources.iter().flat_map(|source| &source.slices).map(|slice| slice.failures().len()).sum()
}

fn succeeded(sources: &[Source]) -> usize {
    sources.iter().flat_map(|source| &source.slices).map(|slice| slice.rows.len()).sum::<usize>() - failed(sources)
}

/// As in `1 request` or `1,204 requests`.
pub fn requests(count: usize) -> String {
    format!("{} request{}", rounded(count as f64), if count == 1 { "" } else { "s" })
}

fn possessive(observer: &str) -> String {
    if observer.is_empty() { "the".into() } else { format!("the {observer}'s") }
}

fn name(group: &[String]) -> String {
    group.iter().filter(|value| !value.is_empty()).join(" ")
}

impl<'a> Wanted<'a> {
    /// All requests that pass `filters`, as one group, whether or not they cover the selection.
    pub fn all(filters: &'a [Filter], range: TimeRange) -> Self {
        let quantity = Quantity::Stored(Number::Latency);
        Self { filters, group_by: &[], range, basis: Basis::Requests, quantity, histogram: None }
    }

    /// Only requests have an observer, so to name one is to ask for them.
    pub fn insists(&self) -> bool {
        let names_one = |filter: &Filter| filter.key == OBSERVER && !matches!(filter.test, Test::Anything);
        let is_implied = self.filters.iter().any(names_one) || self.group_by.iter().any(|key| key == OBSERVER);
        self.basis == Basis::Requests || (self.basis == Basis::Auto && is_implied)
    }

    pub async fn select(self, context: &Context) -> Result<Selection> {
        match self.basis {
            Basis::Buckets => Ok(Selection::default()),
            _ => match self.read(context).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && !self.insists() => {
                    let text = format!("Single requests are not used, since {error}.");
                    Ok(Selection { doubts: vec![Notice::new(Code::NotExact, text)], ..Selection::default() })
                }
                outcome => outcome,
            },
        }
    }

    async fn read(&self, context: &Context) -> Result<Selection> {
        let (budget, margin_ms) = (&context.budget, context.shared.lookback_ms + counts::MARGIN_MS);
        let nearby = self.range.widened(margin_ms, margin_ms);
        let jobs = self.filters.iter().filter(|filter| ["cluster", "job_id"].contains(&filter.key.as_str()));
        let jobs = jobs.cloned().collect_vec();
        let (mut chunks, chunks_memory) =
            context.reader.requests(required_values(&jobs, "job_id"), nearby, budget).await?;
        chunks.retain(|chunk| chunk.series.matches(&jobs));
        if chunks.is_empty() {
            return Ok(Selection { filters_need_no_metrics: true, ..Selection::default() });
        }
        let (own_count, mut memory) = (self.histogram.map(|name| format!("{name}_count")), budget.reservation());
        let counts = counts::read(context, &jobs, own_count.as_deref(), self.range, &mut memory).await?;

        let mut selection = Selection {
            filters_need_no_metrics: true,
            groups_need_no_metrics: true,
            _memory: vec![chunks_memory],
            ..Selection::default()
        };
        let mut candidates = BTreeMap::<Vec<String>, Candidates<'_>>::new();
        let (mut ambiguous, mut recorded) = (BTreeMap::<(Job, String), String>::new(), BTreeSet::new());
        for source in sources::of(context, chunks, &counts, &jobs, nearby).await? {
            budget.checkpoint().await?;
            let (job, observer) = (job_of(&source.series), source.observer().to_owned());
            let group = source.group(self.filters, self.group_by);
            if let Ok(Some(group)) = &group {
                let failed = failed(&[source.within(self.range)]);
                if failed > 0 || observer == CLIENT {
                    *selection.failures.entry([&group[..], std::slice::from_ref(&observer)].concat()).or_default() +=
                        failed;
                }
            }
            if !self.has_quantity(&source) {
                continue;
            }
            recorded.insert(job.clone());
            let tested = self.filters.iter().filter(|filter| !matches!(filter.test, Test::Anything));
            selection.filters_need_no_metrics &= tested.into_iter().all(|filter| source.has_own(&filter.key));
            selection.groups_need_no_metrics &= self.group_by.iter().all(|key| source.has_own(key));
            match group {
                Ok(Some(group)) => {
                    candidates.entry(group).or_default().by_observer.entry(observer).or_default().push(source)
                }
                Ok(None) => {}
                Err(Ambiguous(key)) => drop(ambiguous.insert((job, observer), key)),
            }
        }
        // Observers saw the same requests, so their failures are not added up.
        for (mut group, failed) in std::mem::take(&mut selection.failures) {
            group.pop();
            selection.failures.entry(group).and_modify(|most| *most = failed.max(*most)).or_insert(failed);
        }
        self.add_counts(&counts, &mut candidates);
        budget.limits().check_answer(candidates.len(), 0)?;

        // For each reason, and whether the requests are used all the same, the groups that it is about.
        let mut doubts = BTreeMap::<(String, bool), Vec<String>>::new();
        for (group, own) in candidates {
            budget.checkpoint().await?;
            let (seen, flaw) = match own.choose(self.quantity, self.range, budget)? {
                Some((seen, flaw)) => ((flaw.is_none() || self.insists() || !own.is_scraped()).then_some(seen), flaw),
                None if own.is_scraped() && own.counts.keys().any(|job| recorded.contains(*job)) => {
                    let unsplit = ambiguous.iter().find(|((job, _), _)| own.counts.contains_key(job));
                    (
                        None,
                        Some(
                            unsplit
                                .map_or_else(|| "they are missing".into(), |(origin, key)| cannot_split(origin, key)),
                        ),
                    )
                }
                None => (None, None),
            };
            if let Some(flaw) = flaw {
                doubts.entry((flaw, seen.is_some() || self.insists())).or_default().push(name(&group));
            }
            if own.is_scraped() {
                selection.scraped.insert(group.clone());
            }
            selection.groups.extend(seen.map(|seen| (group, seen)));
        }
        if let Some((origin, key)) = ambiguous.first_key_value().filter(|_| selection.groups.is_empty()) {
            if self.insists() {
                return Err(Error::invalid(format!("{}: select the whole job", cannot_split(origin, key))));
            } else if doubts.is_empty() {
                doubts.insert((cannot_split(origin, key), false), Vec::new());
            }
        }
        let notice = |((reason, is_used), groups): ((String, bool), Vec<String>)| {
            match is_used {
                true => {
                    Notice::new(Code::PartOfRequests, format!("These may not be all requests, each once: {reason}."))
                }
                false => Notice::new(Code::NotExact, format!("Single requests are not used: {reason}.")),
            }
            .naming(groups)
        };
        selection.doubts = doubts.into_iter().map(notice).collect();
        Ok(selection)
    }

    /// A client knows no queue time, for example.
    fn has_quantity(&self, source: &Source) -> bool {
        let successes = source.slices.iter().flat_map(Slice::successes).collect_vec();
        let is_known = |slice: &Slice| slice.inputs(self.quantity).any(|inputs| self.quantity.is_known(inputs));
        successes.is_empty() || successes.iter().any(is_known)
    }

    /// Gives each group the counts of its engines. If the groups are by observer, each observer's gets them.
    fn add_counts<'c>(
        &self,
        counts: &'c BTreeMap<Job, Vec<Counted>>,
        groups: &mut BTreeMap<Vec<String>, Candidates<'c>>,
    ) {
        let mut observers: BTreeSet<String> = groups.values().flat_map(|own| own.by_observer.keys()).cloned().collect();
        if observers.is_empty() || !self.group_by.iter().any(|key| key == OBSERVER) {
            observers = [String::new()].into();
        }
        for (job, counted) in counts.iter().flat_map(|(job, all)| all.iter().map(move |counted| (job, counted))) {
            if counted.series.matches(self.filters.iter().filter(|filter| filter.key != OBSERVER)) {
                for observer in &observers {
                    let value =
                        |key: &String| if key == OBSERVER { observer } else { counted.series.label(key) }.to_owned();
                    let group = groups.entry(self.group_by.iter().map(value).collect()).or_default();
                    group.counts.entry(job).or_default().push(counted);
                }
            }
        }
    }
}

fn cannot_split((job, observer): &(Job, String), key: &str) -> String {
    format!("{} records of {} do not tell each request's {key}", possessive(observer), job.1)
}

impl Selection {
    /// Whether no group that finished requests is left to the scrapes.
    pub fn is_whole(&self) -> bool {
        !self.groups.is_empty() && self.scraped.iter().all(|group| self.groups.contains_key(group))
    }

    /// The requests of a selection that is not grouped.
    pub fn only(&self) -> Option<&Seen> {
        self.groups.values().next()
    }

    /// Says whose requests an answer is made of, and which are left out. The doubts follow.
    pub fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (observer, groups) in self
            .groups
            .iter()
            .into_group_map_by(|(_, seen)| &seen.observer)
            .into_iter()
            .sorted_by_key(|(observer, _)| *observer)
        {
            let succeeded = groups.iter().map(|(_, seen)| seen.succeeded()).sum();
            let mut text = format!("Exact, from {} records of {}.", possessive(observer), requests(succeeded));
            if let failed @ 1.. = groups.iter().filter_map(|(group, _)| self.failures.get(*group)).sum() {
                text += &format!(" Latencies leave out {} that failed.", requests(failed));
            }
            let is_some = groups.len() < self.groups.len() || !self.is_whole();
            notices.push(
                Notice::new(Code::Exact, text).naming(groups.iter().filter(|_| is_some).map(|(group, _)| name(group))),
            );
        }
        notices.extend(self.doubts.iter().cloned());
        notices
    }

    /// How SQL finds the same requests.
    pub fn choice(&self) -> Choice {
        match self.groups.values().map(|seen| &seen.observer).all_equal_value() {
            Ok(observer) if self.filters_need_no_metrics && self.groups_need_no_metrics && self.is_whole() => {
                Choice::OfObserver(observer.clone())
            }
            _ => {
                let sources =
                    self.groups.iter().flat_map(|(group, seen)| seen.sources.iter().map(move |own| (own, group)));
                Choice::Listed(sources.map(|(source, group)| (source.series.clone(), group.clone())).collect())
            }
        }
    }
}

/// Why `filters` select no request that ended in `range`.
pub async fn why_none(context: &Context, filters: &[Filter], range: TimeRange) -> Notice {
    // Outside the range a damaged file is no reason to fail.
    let search = crate::absence::patiently(request_sightings(context, filters, TimeRange::ALL));
    let reason = match search.await.ok().flatten() {
        None => String::new(),
        Some(seen) if seen.is_empty() => {
            " It has never had any: collect vLLM's spans with --otlp, or import a benchmark's results.".into()
        }
        Some(seen) => seen_outside(&seen, range).map_or_else(
            || " Others ended before and after, or lack this measure, or do not pass the filters.".into(),
            |when| format!(" A request was {when}."),
        ),
    };
    Notice::new(Code::NoSamples, format!("The selection has no single requests in this range.{reason}"))
}
