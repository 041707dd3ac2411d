//! Finds the scrapes in a histogram's rows, and judges each as one unit.
//!
//! Rows carry no scrape id and each has its own timestamp, so scrapes are found from the timing:
//!
//! 1. A *burst* of rows ends at a pause of over a second, or at one that takes up nine tenths
//!    of the time since the next row's component was last seen. The second test needs no history,
//!    so fast polling is read rightly even when the scan begins in the middle of a scrape.
//! 2. Within a burst, a component's second row begins the second scrape, and so on.
//!
//! A scrape is whole if it has every component that the producer shows in that *life*, which runs
//! from one fall of `_count` to the next. So a restart may change the bounds.

use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::chunk::{self, Chunk, Samples};
use finelog_model::error::Result;
use finelog_model::series::Series;
use finelog_model::time::SCRAPE_SPREAD_MS;
use itertools::Itertools;

use crate::track::{State, Track};

struct Component {
    series: Arc<Series>,
    times: Vec<i64>,
    values: Vec<f64>,
}

/// A sum can fall without a restart, so it tells of one only where it is the only one of the `components`.
pub(crate) fn tells_resets(series: &Series, components: usize) -> bool {
    components == 1 || !series.name.ends_with("_sum")
}

/// Like [`regular_scrapes`] and [`falls`], for one chunk of each component. It unpacks no values.
pub(crate) fn regular(chunks: &[&Chunk]) -> Option<(Vec<i64>, Vec<usize>)> {
    let (first, rest) = chunks.split_first()?;
    let (mut reference, mut own) = (Vec::new(), Vec::new());
    let reference = first.offsets(&mut reference)?;
    let mut spreads = Spreads::new(reference.len());
    for other in rest {
        let lag = other.first.checked_sub(first.first).filter(|lag| lag.abs() <= SCRAPE_SPREAD_MS)? as i32;
        let offsets = other.offsets(&mut own).filter(|offsets| offsets.len() == reference.len())?;
        spreads.add(offsets.iter().zip(reference).map(|(own, reference)| own - reference + lag));
    }
    let times = spreads.starts(reference.iter().map(|offset| first.first + i64::from(*offset)))?;
    let telling = chunks.iter().filter(|chunk| tells_resets(&chunk.series, chunks.len()));
    has_top_bucket(chunks.iter().map(|chunk| &chunk.series))
        .then(|| (times, telling.flat_map(|chunk| chunk.falls()).collect()))
}

/// How far each scrape's earliest and latest rows lie from that of the first component.
///
/// Such small numbers let the processor compare many rows at once.
struct Spreads {
    early: Vec<i32>,
    late: Vec<i32>,
}

impl Spreads {
    fn new(scrapes: usize) -> Self {
        Self { early: vec![0; scrapes], late: vec![0; scrapes] }
    }

    fn add(&mut self, lags: impl Iterator<Item = i32>) {
        for ((early, late), lag) in self.early.iter_mut().zip(&mut self.late).zip(lags) {
            (*early, *late) = (lag.min(*early), lag.max(*late));
        }
    }

    /// When the scrapes began, if all are short and well apart. `times` are the first component's.
    fn starts(self, times: impl Iterator<Item = i64>) -> Option<Vec<i64>> {
        let mut previous_end = i64::MIN;
        let scrape = |(time, early, late): (i64, i32, i32)| {
            let (start, end) = (time + i64::from(early), time + i64::from(late));
            let apart = start - SCRAPE_SPREAD_MS > std::mem::replace(&mut previous_end, end);
            (apart && end - start <= SCRAPE_SPREAD_MS).then_some(start)
        };
        itertools::izip!(times, self.early, self.late).map(scrape).collect()
    }
}

/// A track for each component of one histogram, in the order given.
pub fn tracks(members: Vec<(Arc<Series>, Samples)>, budget: &Budget) -> Result<Vec<Track>> {
    let component = |(series, Samples { times, values, .. })| Component { series, times, values };
    let components = members.into_iter().map(component).collect_vec();
    if let Some(times) = regular_scrapes(&components) {
        return Ok(regular_tracks(components, times));
    }
    // Each sample becomes a row, sorting takes half as much again, and each gets a new time.
    let rows: usize = components.iter().map(|component| component.times.len()).sum();
    let _memory = budget.reserve(rows * (size_of::<Row>() * 3 / 2 + size_of::<i64>()))?;
    Ok(irregular_tracks(components))
}

/// Buckets are of no use without the one that holds everything.
fn has_top_bucket<'a>(components: impl Iterator<Item = &'a Arc<Series>>) -> bool {
    components.filter_map(|series| series.le).reduce(f64::max).is_none_or(|top| top == f64::INFINITY)
}

/// The scrapes' times, in the usual case that all are whole and well apart.
fn regular_scrapes(components: &[Component]) -> Option<Vec<i64>> {
    let (first, rest) = components.split_first()?;
    let series = components.iter().map(|component| &component.series);
    if rest.iter().any(|other| other.times.len() != first.times.len()) || !has_top_bucket(series) {
        return None;
    }
    let (mut spreads, mut overflow) = (Spreads::new(first.times.len()), 0);
    for other in rest {
        let lags = other.times.iter().zip(&first.times).map(|(time, reference)| time - reference);
        overflow |= lags.clone().fold(0, |overflow, lag| overflow | ((lag + (1 << 30)) >> 31));
        spreads.add(lags.map(|lag| lag as i32));
    }
    spreads.starts(first.times.iter().copied()).filter(|_| overflow == 0)
}

/// The positions of the regular scrapes at which a component fell, in no order.
fn falls(components: &[Component]) -> Vec<usize> {
    let telling = components.iter().filter(|each| tells_resets(&each.series, components.len()));
    telling.flat_map(|component| chunk::falls(&component.values)).collect()
}

fn regular_tracks(components: Vec<Component>, times: Vec<i64>) -> Vec<Track> {
    let mut states = vec![State::Counted; times.len()];
    for position in falls(&components).into_iter().chain((!times.is_empty()).then_some(0)) {
        states[position] = State::Fresh;
    }
    let (times, states) = (Arc::new(times), Arc::new(states));
    let track = |Component { series, values, .. }| Track {
        series,
        times: Arc::clone(&times),
        values,
        states: Arc::clone(&states),
    };
    components.into_iter().map(track).collect()
}

#[derive(Clone, Copy)]
struct Row {
    time: i64,
    /// The time and value of the component's row before this one.
    prior: Option<(i64, f64)>,
    component: usize,
    value: f64,
}

fn irregular_tracks(components: Vec<Component>) -> Vec<Track> {
    let mut rows = Vec::with_capacity(components.iter().map(|component| component.times.len()).sum());
    for (component, Component { times, values, .. }) in components.iter().enumerate() {
        let mut prior = None;
        rows.extend(times.iter().zip(values).map(|(&time, &value)| Row {
            time,
            prior: prior.replace((time, value)),
            component,
            value,
        }));
    }
    rows.sort_by_key(|row| row.time);
    let scrapes = split_into_scrapes(&rows, components.len());

    let count = components.iter().position(|component| component.series.name.ends_with("_count"));
    let count_fell =
        |row: &Row| Some(row.component) == count && row.prior.is_some_and(|(_, before)| row.value < before);
    let restarts = new_bounds(&scrapes, &components, count);
    let scrapes = scrapes.into_iter().zip(restarts).collect::<Vec<_>>();
    let mut judged = vec![(Vec::new(), Vec::new()); components.len()];
    for life in scrapes.chunk_by(|_, (next, has_new_bounds)| !has_new_bounds && !next.iter().any(count_fell)) {
        let mut shown = vec![false; components.len()];
        for row in life.iter().flat_map(|(scrape, _)| *scrape) {
            shown[row.component] = true;
        }
        let layout =
            || components.iter().zip(&shown).filter(|(_, shown)| **shown).map(|(component, _)| &component.series);
        let (size, usable) = (layout().count(), has_top_bucket(layout()));
        let mut last_whole: Vec<Option<f64>> = vec![None; components.len()];
        for (scrape, _) in life {
            let start = scrape.first().map_or(0, |row| row.time);
            let repeats = scrape.iter().any(|row| row.prior.is_some_and(|(time, _)| time >= start));
            let mut state = State::Skipped;
            if usable && scrape.len() == size && !repeats {
                state = State::Counted;
                for row in *scrape {
                    let before = last_whole[row.component].replace(row.value);
                    if before.is_none_or(|before| {
                        row.value < before && tells_resets(&components[row.component].series, size)
                    }) {
                        state = State::Fresh;
                    }
                }
            }
            for row in *scrape {
                let (times, states) = &mut judged[row.component];
                times.push(start);
                states.push(state);
            }
        }
    }
    let track = |(Component { series, values, .. }, (times, states))| Track {
        series,
        times: Arc::new(times),
        values,
        states: Arc::new(states),
    };
    components.into_iter().zip(judged).map(track).collect()
}

/// For each scrape, whether it shows that the bounds have changed. `count` is the position of `_count`.
///
/// Only scrapes with `_count` and the top bucket are compared. A new bound is no proof if it merely completes the only
/// scrape before, which may have been cut.
fn new_bounds(scrapes: &[&[Row]], components: &[Component], count: Option<usize>) -> Vec<bool> {
    let (mut earlier_scrapes, mut earlier_buckets) = (0, 0);
    let judge = |scrape: &&[Row]| {
        let bound = |row: &Row| components[row.component].series.le;
        if !scrape.iter().any(|row| Some(row.component) == count)
            || !scrape.iter().any(|row| bound(row) == Some(f64::INFINITY))
        {
            return false;
        }
        let buckets = || scrape.iter().filter(|row| bound(row).is_some());
        let (all, new) = (buckets().count(), buckets().filter(|row| row.prior.is_none()).count());
        let has_changed = new > 0 && (earlier_scrapes > 1 || earlier_buckets + new > all);
        (earlier_scrapes, earlier_buckets) = (earlier_scrapes + 1, all);
        has_changed
    };
    scrapes.iter().map(judge).collect()
}

/// Whether the rows at `time` begin a burst.
///
/// `latest` is the time of the last row before them. `priors` has, for each of them, the time of its series' last row.
pub fn begins_burst(time: i64, latest: i64, mut priors: impl Iterator<Item = i64>) -> bool {
    let pause = time - latest;
    pause > SCRAPE_SPREAD_MS || priors.any(|prior| pause * 10 >= (time - prior) * 9)
}

/// [`begins_burst`] as a condition on the columns `timestamp_ms`, `pause_ms` and `prior`.
pub fn begins_burst_sql(prior: &str) -> String {
    format!("pause_ms > {SCRAPE_SPREAD_MS} OR pause_ms * 10 >= (timestamp_ms - {prior}) * 9")
}

/// Splits rows that are in time order. Rows with one timestamp always stay together.
fn split_into_scrapes(rows: &[Row], components: usize) -> Vec<&[Row]> {
    let mut scrapes = Vec::new();
    let (mut start, mut end) = (0, 0);
    let (mut seen_in_burst, mut scrapes_in_burst) = (vec![0; components], 0);
    let mut previous_time = None;
    for moment in rows.chunk_by(|a, b| a.time == b.time) {
        let time = moment.first().map_or(0, |row| row.time);
        let priors = moment.iter().filter_map(|row| Some(row.prior?.0));
        let new_burst = previous_time.replace(time).is_some_and(|latest| begins_burst(time, latest, priors));
        if new_burst {
            seen_in_burst.fill(0);
            scrapes_in_burst = 0;
        }
        let before = scrapes_in_burst;
        for row in moment {
            seen_in_burst[row.component] += 1;
            scrapes_in_burst = seen_in_burst[row.component].max(scrapes_in_burst);
        }
        if scrapes_in_burst > before && end > start {
            scrapes.push(&rows[start..end]);
            start = end;
        }
        end += moment.len();
    }
    scrapes.push(&rows[start..end]);
    scrapes
}
