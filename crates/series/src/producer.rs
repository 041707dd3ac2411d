//! Gathers series into producers: all that one process exports for one metric and one set of labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::limits::cores;
use finelog_model::read::StoredSeries;
use finelog_model::series::{SampleType, Series};
use finelog_model::time::{MAX_TIME_MS, SCRAPE_SPREAD_MS, TimeRange};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;

use crate::track::Track;
use crate::{lineup, scrape};

#[derive(Debug, Clone)]
pub struct Producer {
    /// One series, or a histogram's components by name and then by bound. Each has the samples of all its spellings.
    members: Vec<StoredSeries>,
}

/// The tracks of one producer, and what pays for them.
pub struct Tracks {
    pub tracks: Vec<Track>,
    pub memory: Reservation,
}

/// The producers of `selected`, which was read for the range `scan`, in an order that does not depend on the files.
pub fn gather(selected: Vec<StoredSeries>, scan: TimeRange) -> Vec<Producer> {
    let mut producers: BTreeMap<String, Vec<StoredSeries>> = BTreeMap::new();
    for stored in selected {
        if let Some(members) = producers.get_mut(&stored.series.producer_key) {
            members.push(stored);
        } else {
            producers.insert(stored.series.producer_key.clone(), vec![stored]);
        }
    }
    producers.into_values().map(|stored| Producer { members: merge_spellings(newest_spelling(stored, scan)) }).collect()
}

/// An older spelling counts only outside the time in which the newest is exported.
fn newest_spelling(mut stored: Vec<StoredSeries>, scan: TimeRange) -> Vec<StoredSeries> {
    let age = |member: &StoredSeries| member.series.spelling_age;
    let Some((newest, _)) = stored.iter().map(age).minmax().into_option().filter(|(newest, oldest)| newest < oldest)
    else {
        return stored;
    };
    let spans = stored.iter().filter(|member| age(member) == newest).filter_map(StoredSeries::span);
    let (first, last) = spans.fold((MAX_TIME_MS, -MAX_TIME_MS), |a, b| (a.0.min(b.0), a.1.max(b.1)));
    let outside =
        [TimeRange::new(scan.from(), first - SCRAPE_SPREAD_MS), TimeRange::new(last + SCRAPE_SPREAD_MS + 1, scan.to())];
    let outside = outside.into_iter().flatten().collect_vec();
    for member in stored.iter_mut().filter(|member| age(member) != newest) {
        member.retain(&outside);
    }
    stored.retain(|member| !member.is_empty());
    stored
}

/// Joins the stored series that have one name and bound, under the least of their attributes.
fn merge_spellings(mut stored: Vec<StoredSeries>) -> Vec<StoredSeries> {
    let order = |a: &Series, b: &Series| a.name.cmp(&b.name).then(a.le.unwrap_or(0.0).total_cmp(&b.le.unwrap_or(0.0)));
    stored.sort_by(|a, b| {
        order(&a.series, &b.series).then_with(|| a.series.attributes_json.cmp(&b.series.attributes_json))
    });
    stored.dedup_by(|later, kept| {
        let same = order(&later.series, &kept.series).is_eq();
        if same {
            kept.merge(later);
        }
        same
    });
    stored
}

impl Producer {
    pub fn series(&self) -> impl Iterator<Item = &Arc<Series>> {
        self.members.iter().map(|member| &member.series)
    }

    /// The series with their samples as stored, for a gauge, whose samples need no marking.
    pub fn into_members(self) -> Vec<StoredSeries> {
        self.members
    }

    /// Unpacks a track for each of [`Self::series`] that is `wanted`, in that order. A scrape is still judged as a whole.
    pub fn tracks(&self, wanted: impl Fn(&Series) -> bool, budget: &Budget) -> Result<Tracks> {
        Ok(self.tracks_sparing(wanted, |_| false, budget)?.0)
    }

    /// The same, but the `spare` ones stay packed if all scrapes are whole. Otherwise they may be all that shows a cut scrape.
    ///
    /// Those come second. Their samples have the times and the states that all the tracks then share.
    pub fn tracks_sparing(
        &self,
        wanted: impl Fn(&Series) -> bool,
        spare: impl Fn(&Series) -> bool,
        budget: &Budget,
    ) -> Result<(Tracks, Vec<StoredSeries>)> {
        budget.check()?;
        let mut memory = budget.reservation();
        let is_histogram = self.series().any(|series| series.sample_type == SampleType::Component);
        if is_histogram
            && let Some(tracks) =
                lineup::tracks(&self.members, |series| wanted(series) && !spare(series), &mut memory, budget)?
        {
            let spared = self.members.iter().filter(|member| wanted(&member.series) && spare(&member.series));
            return Ok((Tracks { tracks, memory }, spared.cloned().collect()));
        }
        let unpack = |member: &StoredSeries| Ok((Arc::clone(&member.series), member.samples(&mut memory)?));
        let members: Vec<_> = self.members.iter().map(unpack).collect::<Result<_>>()?;
        let mut tracks = if is_histogram {
            scrape::tracks(members, budget)?
        } else {
            members.into_iter().map(|(series, samples)| Track::of_series(series, samples)).collect()
        };
        tracks.retain(|track| wanted(&track.series));
        Ok((Tracks { tracks, memory }, Vec::new()))
    }
}

/// Passes each producer to `work`, on all cores, and gives the results in the producers' order.
pub fn for_each_producer<T: Send + 'static>(
    producers: Vec<Producer>,
    work: impl Fn(Producer) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let work = Arc::new(work);
    let spawn = move |producer: Producer| {
        let work = Arc::clone(&work);
        AbortOnDropHandle::new(tokio::spawn(async move { work(producer) }))
    };
    stream::iter(producers).map(spawn).buffered(cores() * 2).map(|outcome| outcome?).boxed()
}
