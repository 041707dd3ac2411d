//! Gives the evaluator a store's rows as the series that Prometheus would have made of the same scrapes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::{Selected, SeriesReader};
use finelog_model::series::{SampleType, Series};
use finelog_model::sync::lock;
use finelog_model::time::{MAX_TIME_MS, SCRAPE_SPREAD_MS, TimeRange};
use finelog_promql::{Bundle, Labels, NAME, Samples, Selection, Storage, Stored, Use};
use finelog_series::{Producer, State, Track, Tracks, gather};
use finelog_vllm::catalogue::SOURCE_AVAILABLE;
use itertools::Itertools;

use super::cadence;
use super::naming::{self, Matching, UP};
use super::staleness::{Witness, Witnesses};
use crate::context::Context;

pub struct StoreSeries<'a> {
    context: &'a Context,
    filters: &'a [Filter],
    lookback_ms: i64,
    findings: Arc<Mutex<Findings>>,
}

#[derive(Default)]
struct Findings {
    /// The shortest window that was too short, with the time between its series' samples.
    short_window: Option<(i64, i64)>,
    /// The producers of which some scrapes were incomplete, and those of which all were.
    skipped: BTreeSet<String>,
    cut: BTreeSet<String>,
}

/// The selected series of one producer.
struct Selectees {
    producer: Producer,
    series: Vec<Arc<Series>>,
    labels: Vec<Labels>,
    range: TimeRange,
    witness: Option<Witness>,
    findings: Arc<Mutex<Findings>>,
}

impl<'a> StoreSeries<'a> {
    /// `filters` narrow every selection.
    pub fn new(context: &'a Context, filters: &'a [Filter], lookback_ms: i64) -> Self {
        Self { context, filters, lookback_ms, findings: Arc::default() }
    }

    /// The time between the samples of a selection's series.
    pub async fn cadence(&self, selection: Selection<'_>) -> Result<Option<i64>> {
        let matching = Matching::new(selection.filters, self.filters);
        Ok(cadence::of(&self.read(&matching, self.scan(selection)).await?.series))
    }

    pub fn notices(&self) -> Vec<Notice> {
        let Findings { short_window, skipped, cut } = std::mem::take(&mut *lock(&self.findings));
        let about = |code, text: &str, names: BTreeSet<String>| {
            (!names.is_empty()).then(|| Notice::new(code, text).naming(names))
        };
        let notices = [
            short_window.map(|(window, apart)| cadence::warning(window, apart)),
            about(Code::SkippedScrapes, "Scrapes that lack some of a histogram's rows are left out.", skipped),
            about(Code::CutScrapes, "A histogram is left out, because each of its scrapes lacks some rows.", cut),
        ];
        notices.into_iter().flatten().collect()
    }

    /// Earlier samples show how far apart they come, and later ones whether a series has ended.
    fn scan(&self, selection: Selection) -> TimeRange {
        let later = if selection.used == Use::Latest { self.lookback_ms } else { 0 };
        selection.range.widened(self.lookback_ms, later + SCRAPE_SPREAD_MS)
    }

    /// The whole families of at least the series that match.
    async fn read(&self, matching: &Matching<'_>, scan: TimeRange) -> Result<Selected> {
        let (reader, budget) = (&self.context.reader, &self.context.budget);
        let mut selector = matching.selector(scan);
        if !matching.lists_names() {
            let sightings = reader.list(&selector, budget).await?;
            let seen = sightings.iter().map(|seen| &seen.series).unique_by(|series| Arc::as_ptr(series));
            selector.names =
                Some(seen.filter(|series| matching.name(series).is_some()).map(|series| series.name.clone()).collect());
        }
        if selector.names.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(Selected { series: Vec::new(), memory: budget.reservation() });
        }
        reader.select(&selector, budget).await
    }

    /// A running total of amounts counts from the first of them, so that it does not depend on the range. If `selected` has
    /// any, this reads the earlier ones too, and gives the wider scan and what pays for it.
    async fn with_all_amounts(
        &self,
        selected: &mut Selected,
        matching: &Matching<'_>,
        scan: TimeRange,
    ) -> Result<Option<(TimeRange, Reservation)>> {
        let is_amount = |series: &Series| series.sample_type == SampleType::Delta;
        let amounts = selected.series.iter().map(|stored| &stored.series).filter(|series| is_amount(series));
        let names: BTreeSet<String> =
            amounts.filter(|series| matching.name(series).is_some()).map(|series| series.name.clone()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let mut selector = matching.selector(scan.widened(2 * MAX_TIME_MS, 0));
        selector.names = Some(names);
        let whole = self.context.reader.select(&selector, &self.context.budget).await?;
        selected.series.retain(|stored| !is_amount(&stored.series));
        selected.series.extend(whole.series.into_iter().filter(|stored| is_amount(&stored.series)));
        Ok(Some((selector.range, whole.memory)))
    }
}

#[async_trait]
impl Storage for StoreSeries<'_> {
    async fn select(&self, selection: Selection<'_>, budget: &Budget) -> Result<Stored> {
        let (matching, mut scan) = (Matching::new(selection.filters, self.filters), self.scan(selection));
        let mut selected = self.read(&matching, scan).await?;
        let mut memory = Vec::new();
        if let Use::Pairs(window) = selection.used
            && let Some(apart) = cadence::of(&selected.series).filter(|apart| cadence::is_too_short(window, *apart))
        {
            let shortest = &mut lock(&self.findings).short_window;
            *shortest = shortest.iter().copied().chain([(window, apart)]).min();
        }
        if let Some((whole, paid)) = self.with_all_amounts(&mut selected, &matching, scan).await? {
            scan = whole;
            memory.push(paid);
        }
        let with_own_up = selected.series.iter().filter(|stored| stored.series.name == UP);
        let with_own_up: BTreeSet<String> = with_own_up.map(|stored| stored.series.resource_json.clone()).collect();
        selected.series.retain(|stored| {
            stored.series.name != SOURCE_AVAILABLE || !with_own_up.contains(&stored.series.resource_json)
        });

        let mut witnesses = None;
        if selection.used == Use::Latest && !selected.series.is_empty() {
            let filters = matching.selector(scan).filters;
            let (found, paid) = Witnesses::read(self.context, filters, self.scan(selection), self.lookback_ms).await?;
            witnesses = Some(found);
            memory.push(paid);
        }
        let mut bundles: Vec<Box<dyn Bundle>> = Vec::new();
        for producer in gather(selected.series, scan) {
            budget.checkpoint().await?;
            let named =
                producer.series().filter_map(|series| Some((Arc::clone(series), matching.name(series)?))).collect_vec();
            let Some((first, _)) = named.first() else { continue };
            let (shared, witness) = (naming::labels(first), witnesses.as_ref().and_then(|all| all.of(first)));
            let own_labels = |(series, name): &(Arc<Series>, String)| {
                let mut labels = shared.clone();
                labels.set(NAME, name);
                labels.set("le", naming::label(series, "le"));
                labels
            };
            let labels = named.iter().map(own_labels).collect();
            let (series, findings) =
                (named.into_iter().map(|(series, _)| series).collect(), Arc::clone(&self.findings));
            bundles.push(Box::new(Selectees { producer, series, labels, range: selection.range, witness, findings }));
        }
        memory.push(selected.memory);
        Ok(Stored { bundles, memory })
    }
}

impl Bundle for Selectees {
    fn labels(&self) -> &[Labels] {
        &self.labels
    }

    fn unpack(&self, budget: &Budget) -> Result<(Vec<Samples>, Reservation)> {
        let is_selected = |series: &Series| self.series.iter().any(|own| std::ptr::eq(&**own, series));
        let Tracks { tracks, memory } = self.producer.tracks(is_selected, budget)?;
        let (mut all, mut regular) = (Vec::<Samples>::new(), None);
        for mut track in tracks {
            // The components of a histogram mostly share their states, which are then searched once.
            let is_regular = regular.as_ref().is_some_and(|known| Arc::ptr_eq(known, &track.states))
                || track
                    .states
                    .iter()
                    .enumerate()
                    .all(|(nth, state)| *state == if nth == 0 { State::Fresh } else { State::Counted });
            if is_regular {
                regular = Some(Arc::clone(&track.states));
            } else if track.states.contains(&State::Skipped) {
                self.drop_incomplete_scrapes(&mut track);
            }
            // A gauge or a histogram's sum can fall without a fresh start.
            let never_falls =
                is_regular && (track.series.sample_type == SampleType::Counter || track.series.le.is_some());
            if track.series.sample_type == SampleType::Delta {
                add_up(&mut track);
            }
            let stale = match (&self.witness, all.last()) {
                (Some(_), Some(last)) if Arc::ptr_eq(&last.times, &track.times) => Arc::clone(&last.stale),
                (Some(witness), _) => Arc::new(witness.stale_times(&track.times, budget)?),
                (None, _) => Arc::default(),
            };
            all.push(Samples { times: track.times, values: track.values, stale, never_falls });
        }
        Ok((all, memory))
    }
}

impl Selectees {
    /// A quantile of some of the buckets would be wrong. Prometheus, too, keeps all of a scrape or nothing.
    fn drop_incomplete_scrapes(&self, track: &mut Track) {
        let in_range = &track.states[track.within(self.range)];
        if in_range.contains(&State::Skipped) {
            let mut findings = lock(&self.findings);
            let is_cut = track.states.iter().all_equal();
            if is_cut { &mut findings.cut } else { &mut findings.skipped }.insert(track.series.shown());
        }
        let samples = itertools::izip!(track.times.iter(), &track.values, track.states.iter());
        let (times, values) =
            samples.filter(|(.., state)| **state != State::Skipped).map(|(time, value, _)| (*time, *value)).unzip();
        (track.times, track.values) = (Arc::new(times), values);
    }
}

/// Turns amounts into their running total, with one sample at each time.
fn add_up(track: &mut Track) {
    let totals = track.times.iter().zip(&track.values).scan(0.0, |total, (time, amount)| {
        *total += amount;
        Some((*time, *total))
    });
    let (times, values) = totals.coalesce(|a, b| if a.0 == b.0 { Ok(b) } else { Err((a, b)) }).unzip();
    (track.times, track.values) = (Arc::new(times), values);
}
