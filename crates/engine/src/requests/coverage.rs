//! Judges whether one observer's records are all the requests of a group, and each only once.

use std::collections::{BTreeMap, HashSet};

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::time::{TimeRange, format_time};
use finelog_series::requests::Slice;
use finelog_vllm::requests::{CLIENT, Number, Quantity, SERVER};
use itertools::Itertools;

use super::counts::{self, Counted, Job, MARGIN_MS, job_of};
use super::{Seen, Source, possessive, requests};

/// About how many requests are searched for one that is stored twice.
const SEARCHED: usize = 2000;

/// All that is known of one group's requests.
#[derive(Default)]
pub struct Candidates<'a> {
    pub by_observer: BTreeMap<String, Vec<Source>>,
    pub counts: BTreeMap<&'a Job, Vec<&'a Counted>>,
}

impl Candidates<'_> {
    pub fn is_scraped(&self) -> bool {
        self.counts.values().flatten().any(|counted| counted.is_busy())
    }

    /// The first observer whose records cover the group. Failing that, the first of all, with what is wrong with it.
    pub fn choose(
        &self,
        quantity: Quantity,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<Option<(Seen, Option<String>)>> {
        let rank = |observer: &str| std::cmp::Reverse([CLIENT, SERVER].iter().position(|known| *known == observer));
        let mut first = None;
        for (observer, nearby) in self.by_observer.iter().sorted_by_key(|(observer, _)| rank(observer)) {
            let sources = nearby.iter().map(|source| source.within(range)).filter(|own| !own.slices.is_empty());
            let seen = Seen { observer: observer.clone(), sources: sources.collect(), nearby: nearby.clone() };
            let flaw = self.against_scrapes(&seen, quantity, budget)?;
            match flaw.or_else(|| self.against_others(&seen, range)).or_else(|| repeats(&seen)) {
                None if seen.sources.is_empty() => {}
                None => return Ok(Some((seen, None))),
                Some(flaw) => {
                    let flaw = format!("{} records {flaw}", possessive(observer));
                    first.get_or_insert((seen, Some(flaw)));
                }
            }
        }
        Ok(first)
    }

    fn against_scrapes(&self, seen: &Seen, quantity: Quantity, budget: &Budget) -> Result<Option<String>> {
        let by_job = slices_by_job(&seen.nearby);
        for (&job, counts) in &self.counts {
            let slices = by_job.get(job).map_or(&[][..], Vec::as_slice);
            let _memory = budget.reserve(slices.iter().map(|slice| 2 * size_of_val(slice.times())).sum())?;
            let mut times = Vec::new();
            for slice in slices.iter().flat_map(|slice| slice.successes()) {
                let known = slice.times().iter().zip(slice.inputs(quantity));
                times.extend(known.filter(|(_, inputs)| quantity.is_known(*inputs)).map(|(time, _)| *time));
            }
            times.sort();
            if counts::has_surplus(counts, &times) {
                return Ok(Some(format!("hold more requests than the scrapes of {} counted", job.1)));
            }
            // What failed for a client may never have reached an engine.
            if seen.observer != CLIENT && slices.iter().any(|slice| slice.failures().len() > 0) {
                times.extend(slices.iter().flat_map(|slice| slice.failures()).map(|request| request.time()));
                times.sort();
            }
            if let Some(counts::Shortfall { missing, from, to }) = counts::shortfall(counts, &times) {
                let (missing, from, to) = (requests(missing), format_time(from), format_time(to));
                return Ok(Some(format!("lack {missing} that the scrapes of {} counted, from {from} to {to}", job.1)));
            }
        }
        Ok(None)
    }

    /// Without scrapes, only another observer can show that requests are missing: it saw more, or saw some at other times.
    fn against_others(&self, seen: &Seen, range: TimeRange) -> Option<String> {
        let count = |slices: &[&Slice], range| -> usize {
            slices.iter().map(|slice| slice.within(range)).map(|slice| slice.rows.len() - slice.failures().len()).sum()
        };
        let (around, by_job) = (range.widened(MARGIN_MS, MARGIN_MS), slices_by_job(&seen.nearby));
        for (other, sources) in self.by_observer.iter().filter(|(other, _)| **other != seen.observer) {
            for (job, theirs) in slices_by_job(sources).into_iter().filter(|(job, _)| !self.counts.contains_key(job)) {
                let ours = by_job.get(&job).map_or(&[][..], Vec::as_slice);
                let ends = ours.iter().flat_map(|slice| [slice.times()[0], slice.times()[slice.rows.len() - 1]]);
                let shared = ends.minmax().into_option().and_then(|(first, last)| {
                    TimeRange::new(range.from().max(first - MARGIN_MS), range.to().min(last + MARGIN_MS)).ok()
                });
                let matched = shared.map_or(0, |shared| count(&theirs, shared)).min(count(ours, around));
                if let missing @ 1.. = count(&theirs, range) - matched {
                    return Some(format!("lack {} of {} that the {other} saw", requests(missing), job.1));
                }
            }
        }
        None
    }
}

fn slices_by_job(sources: &[Source]) -> BTreeMap<Job, Vec<&Slice>> {
    let mut by_job = BTreeMap::<Job, Vec<&Slice>>::new();
    for source in sources {
        by_job.entry(job_of(&source.series)).or_default().extend(&source.slices);
    }
    by_job
}

/// A file whose times have no zone can be imported again at other times. Its requests then keep their ids and latencies.
///
/// The sample is chosen by the latency, so it holds a request and its copy alike.
fn repeats(seen: &Seen) -> Option<String> {
    let mask = (seen.succeeded() / SEARCHED).next_power_of_two() as u64 - 1;
    for (job, slices) in slices_by_job(&seen.sources) {
        let mut met = HashSet::new();
        for slice in slices {
            let latencies = slice.numbers(Number::Latency).iter().zip(slice.rows.clone());
            for (latency, row) in
                latencies.filter(|(latency, _)| **latency > 0.0 && (**latency * 1e6) as u64 & mask == 0)
            {
                let id = slice.chunk.columns.get(row).id();
                if !id.is_empty() && !met.insert((id, latency.to_bits())) {
                    return Some(format!(
                        "hold requests of {} twice, as when a file is imported again with another time",
                        job.1
                    ));
                }
            }
        }
    }
    None
}
