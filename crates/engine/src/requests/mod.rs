//! Selects the single requests that an answer may be made of: for each group, those of one observer that saw them all.

mod counts;
pub mod exact;
mod sources;

use std::collections::{BTreeMap, BTreeSet};

use counts::{Counted, Job, job_of};
use finelog_metric::{Basis, Choice};
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::labels::{Filter, Test, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{TimeRange, format_time};
use finelog_model::unit::rounded;
use finelog_series::requests::Slice;
use finelog_vllm::requests::{CLIENT, Number, OBSERVER, Quantity, SERVER};
use itertools::Itertools;
use sources::Ambiguous;
pub use sources::Source;

use crate::absence::seen_outside;
use crate::context::Context;
use crate::inventory::request_sightings;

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

#[derive(Default)]
struct Candidates<'a> {
    by_observer: BTreeMap<String, Vec<Source>>,
    counts: BTreeMap<&'a Job, Vec<&'a Counted>>,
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

    /// The time in which these requests were served. It ends at an edge of `range` beyond which others ended.
    pub fn span(&self, range: TimeRange) -> Option<(i64, i64)> {
        let starts =
            self.slices().flat_map(|slice| slice.numbers(Number::StartMs)).copied().fold(f64::INFINITY, f64::min);
        let ends = |sources: &[Source]| {
            let slices = sources.iter().flat_map(|source| &source.slices);
            slices.flat_map(|slice| [slice.times()[0], slice.times()[slice.rows.len() - 1]]).minmax().into_option()
        };
        let ((first, last), (earliest, latest)) = ends(&self.sources).zip(ends(&self.nearby))?;
        Some((
            if earliest < first { range.from() } else { first.min(starts as i64) },
            if latest > last { range.to() } else { last },
        ))
    }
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

        let mut doubts = BTreeMap::<String, Vec<String>>::new();
        for (group, own) in candidates {
            budget.checkpoint().await?;
            let is_busy = |counted: &&Counted| counted.intervals.iter().any(|interval| interval.finished > 0);
            let is_scraped = own.counts.values().flatten().any(is_busy);
            let unsplit = ambiguous.iter().find(|((job, _), _)| own.counts.contains_key(job));
            let (seen, doubt) = match self.choose(&own, budget)? {
                (None, None) if is_scraped && own.counts.keys().any(|job| recorded.contains(*job)) => (
                    None,
                    Some(unsplit.map_or_else(|| "they are missing".into(), |(origin, key)| cannot_split(origin, key))),
                ),
                chosen => chosen,
            };
            if let Some(doubt) = doubt {
                doubts.entry(doubt).or_default().push(name(&group));
            }
            if is_scraped {
                selection.scraped.insert(group.clone());
            }
            selection.groups.extend(seen.map(|seen| (group, seen)));
        }
        if let Some((origin, key)) = ambiguous.first_key_value().filter(|_| selection.groups.is_empty()) {
            if self.insists() {
                return Err(Error::invalid(format!("{}: select the whole job", cannot_split(origin, key))));
            } else if doubts.is_empty() {
                doubts.insert(cannot_split(origin, key), Vec::new());
            }
        }
        let notice = |(reason, groups): (String, Vec<String>)| {
            match self.insists() {
                true => Notice::new(Code::PartOfRequests, format!("These are not all requests: {reason}.")),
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

    /// The first observer that saw all of a group's requests, or else why the first did not.
    fn choose(&self, own: &Candidates<'_>, budget: &Budget) -> Result<(Option<Seen>, Option<String>)> {
        let rank = |observer: &str| [CLIENT, SERVER].iter().position(|known| *known == observer);
        let mut first = None;
        for (observer, nearby) in
            own.by_observer.iter().sorted_by_key(|(observer, _)| std::cmp::Reverse(rank(observer)))
        {
            let sources = nearby.iter().map(|source| source.within(self.range)).filter(|own| !own.slices.is_empty());
            let seen = Seen { observer: observer.clone(), sources: sources.collect(), nearby: nearby.clone() };
            match self.gap(own, &seen, budget)? {
                None if seen.sources.is_empty() => {}
                None => return Ok((Some(seen), None)),
                Some(gap) => drop(first.get_or_insert((seen, gap))),
            }
        }
        Ok(first.map_or((None, None), |(seen, gap)| (self.insists().then_some(seen), Some(gap))))
    }

    /// What `seen` lacks of the requests that each job's scrapes counted, or without scrapes, that another observer saw.
    fn gap(&self, own: &Candidates<'_>, seen: &Seen, budget: &Budget) -> Result<Option<String>> {
        let (whose, by_job) =
            (possessive(&seen.observer), seen.nearby.iter().into_group_map_by(|source| job_of(&source.series)));
        let slices = |job: &Job| by_job.get(job).into_iter().flatten().flat_map(|source| &source.slices);
        for (&job, counts) in &own.counts {
            let _memory = budget.reserve(slices(job).map(|slice| 2 * size_of_val(slice.times())).sum())?;
            let mut times: Vec<i64> = slices(job).flat_map(Slice::failures).map(|request| request.time()).collect();
            for slice in slices(job).flat_map(Slice::successes) {
                let known = slice.times().iter().zip(slice.inputs(self.quantity));
                times.extend(known.filter(|(_, inputs)| self.quantity.is_known(*inputs)).map(|(time, _)| *time));
            }
            times.sort();
            if let Some(counts::Shortfall { missing, from, to }) = counts::shortfall(counts, &times) {
                let (missing, from, to) = (requests(missing), format_time(from), format_time(to));
                return Ok(Some(format!(
                    "{whose} records lack {missing} that the scrapes of {} counted, from {from} to {to}",
                    job.1
                )));
            }
        }
        let around = self.range.widened(counts::MARGIN_MS, counts::MARGIN_MS);
        for (other, sources) in own.by_observer.iter().filter(|(other, _)| **other != seen.observer) {
            let unscraped = sources.iter().filter(|source| !own.counts.contains_key(&job_of(&source.series)));
            for (job, theirs) in
                unscraped.map(|source| source.within(self.range)).into_group_map_by(|source| job_of(&source.series))
            {
                let ours = by_job.get(&job).into_iter().flatten().map(|source| source.within(around)).collect_vec();
                if let Some(missing @ 1..) = succeeded(&theirs).checked_sub(succeeded(&ours)) {
                    return Ok(Some(format!(
                        "{whose} records lack {} of {} that the {other} saw",
                        requests(missing),
                        job.1
                    )));
                }
            }
        }
        Ok(None)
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
