//! Gathers runs into producers: all that one process exports for one metric and one set of labels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Run, RunBuilder, SampleType, Series, Track, scrape};
use crate::error::{Error, Result};
use crate::time::{MAX_TIME_MS, SCRAPE_SPREAD_MS, TimeRange};

#[derive(Debug, Clone)]
pub struct Producer {
    /// One series, or a histogram's components by name and then by bound.
    members: Vec<Member>,
}

/// One canonical series, which may be stored under several spellings.
#[derive(Debug, Clone)]
struct Member {
    series: Arc<Series>,
    pieces: Vec<Piece>,
}

type Piece = (Arc<Run>, Range<usize>);

/// The producers that have samples in `scan`, in an order that does not depend on the files.
pub fn gather(runs: Vec<Arc<Run>>, scan: TimeRange) -> Vec<Producer> {
    let mut stored: foldhash::HashMap<*const Series, (Arc<Series>, Vec<Piece>)> = foldhash::HashMap::default();
    for run in runs {
        let positions = run.within(scan);
        if !positions.is_empty() {
            let (_, pieces) =
                stored.entry(Arc::as_ptr(&run.series)).or_insert_with(|| (Arc::clone(&run.series), Vec::new()));
            pieces.push((run, positions));
        }
    }
    let mut producers: BTreeMap<String, Vec<Member>> = BTreeMap::new();
    for (series, pieces) in stored.into_values() {
        match producers.get_mut(&series.producer) {
            Some(members) => members.push(Member { series, pieces }),
            None => drop(producers.insert(series.producer.clone(), vec![Member { series, pieces }])),
        }
    }
    producers.into_values().map(|stored| Producer { members: merge_spellings(newest_spelling(stored, scan)) }).collect()
}

/// An older spelling counts only outside the time in which the newest is exported.
fn newest_spelling(mut stored: Vec<Member>, scan: TimeRange) -> Vec<Member> {
    let Some((newest, oldest)) = stored.iter().map(|member| member.series.age).minmax().into_option() else {
        return stored;
    };
    if newest == oldest {
        return stored;
    }
    let (mut first, mut last) = (MAX_TIME_MS, -MAX_TIME_MS);
    for (run, positions) in stored.iter().filter(|member| member.series.age == newest).flat_map(|member| &member.pieces)
    {
        let mut ends = RunBuilder::default();
        run.append_to(positions.start..positions.start + 1, &mut ends);
        run.append_to(positions.end - 1..positions.end, &mut ends);
        (first, last) = ends.times.iter().fold((first, last), |(first, last), &time| (first.min(time), last.max(time)));
    }
    let outside =
        [TimeRange::new(scan.from(), first - SCRAPE_SPREAD_MS), TimeRange::new(last + SCRAPE_SPREAD_MS + 1, scan.to())];
    for member in stored.iter_mut().filter(|member| member.series.age != newest) {
        let pieces = member.pieces.iter().cartesian_product(outside.iter().flatten().collect_vec());
        let pieces = pieces.map(|((run, _), range)| (Arc::clone(run), run.within(*range)));
        member.pieces = pieces.filter(|(_, positions)| !positions.is_empty()).collect();
    }
    stored.retain(|member| !member.pieces.is_empty());
    stored
}

/// Joins the stored series that have one name and bound, under the least of their attributes.
fn merge_spellings(mut stored: Vec<Member>) -> Vec<Member> {
    let order = |a: &Series, b: &Series| a.name.cmp(&b.name).then(a.le.unwrap_or(0.0).total_cmp(&b.le.unwrap_or(0.0)));
    stored.sort_by(|a, b| {
        order(&a.series, &b.series).then_with(|| a.series.attributes_json.cmp(&b.series.attributes_json))
    });
    stored.dedup_by(|later, kept| {
        let same = order(&later.series, &kept.series).is_eq();
        if same {
            kept.pieces.append(&mut later.pieces);
        }
        same
    });
    stored
}

impl Member {
    fn samples(mut self) -> (Arc<Series>, RunBuilder) {
        let count = self.pieces.iter().map(|(_, positions)| positions.len()).sum();
        let mut samples =
            RunBuilder { times: Vec::with_capacity(count), values: Vec::with_capacity(count), deliveries: Vec::new() };
        self.pieces.sort_by_key(|(run, _)| run.first);
        for (run, positions) in &self.pieces {
            run.append_to(positions.clone(), &mut samples);
        }
        // Each run is already in order, so only runs that overlap can disturb it.
        if !self.pieces.iter().tuple_windows().all(|((a, _), (b, _))| a.last < b.first) {
            samples.normalize();
        }
        (self.series, samples)
    }
}

impl Producer {
    pub fn series(&self) -> impl Iterator<Item = &Arc<Series>> {
        self.members.iter().map(|member| &member.series)
    }

    /// A track for each of [`Self::series`], in that order.
    pub fn tracks(self) -> Vec<Track> {
        let is_histogram = self.series().any(|series| series.sample_type == SampleType::Component);
        let members = self.members.into_iter().map(Member::samples);
        if is_histogram {
            scrape::tracks(members)
        } else {
            members.map(|(series, samples)| Track::of_series(series, samples)).collect()
        }
    }
}

/// Differences each producer and passes its tracks to `fold`, on all cores, keeping their order.
pub fn for_each_producer<T: Send + 'static>(
    producers: Vec<Producer>,
    fold: impl Fn(Vec<Track>) -> T + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let fold = Arc::new(fold);
    let spawn = move |producer: Producer| {
        let fold = Arc::clone(&fold);
        SpawnedTask::spawn(async move { fold(producer.tracks()) })
    };
    stream::iter(producers).map(spawn).buffered(crate::limits::cores() * 4).map_err(Error::from).boxed()
}
