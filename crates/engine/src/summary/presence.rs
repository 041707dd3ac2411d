//! Finds the serves of a range, and the part of the range that each of them covers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use finelog_metric::Basis;
use finelog_metric::plan::is_live_at;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::SeriesReader;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::Track;
use finelog_vllm::catalogue::HEARTBEAT;
use itertools::Itertools;

use crate::context::Context;
use crate::inventory::request_sightings;
use crate::logged::Logged;
use crate::requests::{Seen, Wanted};
use crate::tracks;

/// It stands in for the heartbeat in a serve of which only counters were saved.
const COUNTER: &str = "generation_tokens_total";

/// What the series of one serve, or of any other group, show of it.
#[derive(Debug, Clone)]
pub struct Presence {
    pub jobs: BTreeSet<String>,
    pub models: BTreeSet<String>,
    /// Each as its job and its name. Requests alone show none.
    pub replicas: BTreeSet<(String, String)>,
    /// The times of its first and its last sample in the range.
    pub first: i64,
    pub last: i64,
    /// The part of the range that it covers. That reaches an end of the range if the serve goes on beyond it, by the rule
    /// that `rate` follows.
    pub from: i64,
    pub to: i64,
    pub began_earlier: bool,
}

impl Presence {
    fn of(track: &Track, range: TimeRange, lookback_ms: i64) -> Option<Self> {
        let (series, positions) = (&track.series, track.within(range));
        let (first, last) = (*track.times[positions.clone()].first()?, track.times[positions.end - 1]);
        let before_last = positions.end.checked_sub(2).map(|position| track.times[position]);
        let is_live = before_last.is_some_and(|before| is_live_at(range.to(), last, last - before, lookback_ms));
        let (job, began_earlier) = (series.label("job_id").to_owned(), positions.start > 0);
        Some(Self {
            models: Some(series.label("model_name"))
                .filter(|model| !model.is_empty())
                .map(String::from)
                .into_iter()
                .collect(),
            replicas: BTreeSet::from([(job.clone(), series.replica.clone())]),
            jobs: BTreeSet::from([job]),
            first,
            last,
            from: if began_earlier { range.from() } else { first },
            to: if is_live { range.to() } else { last },
            began_earlier,
        })
    }

    fn of_requests(seen: &Seen, range: TimeRange) -> Option<Self> {
        let (from, to) = seen.span(range)?;
        let series = || seen.sources.iter().map(|source| &source.series);
        Some(Self {
            jobs: series().map(|series| series.label("job_id").to_owned()).collect(),
            models: BTreeSet::new(),
            replicas: BTreeSet::new(),
            first: from,
            last: to,
            from,
            to,
            began_earlier: from == range.from(),
        })
    }

    fn join(mut self, mut other: Self) -> Self {
        self.jobs.append(&mut other.jobs);
        self.models.append(&mut other.models);
        self.replicas.append(&mut other.replicas);
        let (first, from) = (self.first.min(other.first), self.from.min(other.from));
        let (last, to) = (self.last.max(other.last), self.to.max(other.to));
        Self { first, last, from, to, began_earlier: self.began_earlier || other.began_earlier, ..self }
    }
}

/// The presence of each group that has samples in `range`, by the values of its labels `keys`.
pub async fn find(
    context: &Context,
    filters: &[Filter],
    keys: &[String],
    range: TimeRange,
) -> Result<BTreeMap<Vec<String>, Presence>> {
    let mut present = of_reader(context, &context.reader, filters, keys, range).await?;
    if let Some(logged) = Logged::read(context, filters, range.scan(context.shared.lookback_ms)).await? {
        for (group, presence) in of_reader(context, &logged.reader, filters, keys, range).await? {
            present.entry(group).or_insert(presence);
        }
    }
    // A serve may have nothing but single requests.
    let jobs: BTreeSet<&String> = present.values().flat_map(|presence| &presence.jobs).collect();
    let seen = request_sightings(context, filters, range).await?;
    if seen.iter().any(|seen| !jobs.contains(&seen.series.label("job_id").to_owned())) {
        let wanted = Wanted { group_by: keys, basis: Basis::Auto, ..Wanted::all(filters, range) };
        for (group, seen) in wanted.select(context).await?.groups {
            if let Some(presence) = Presence::of_requests(&seen, range) {
                present.entry(group).or_insert(presence);
            }
        }
    }
    Ok(present)
}

async fn of_reader(
    context: &Context,
    reader: &dyn SeriesReader,
    filters: &[Filter],
    keys: &[String],
    range: TimeRange,
) -> Result<BTreeMap<Vec<String>, Presence>> {
    let (mut seen, lookback_ms) = (Vec::<(Arc<Series>, Presence)>::new(), context.shared.lookback_ms);
    let of_track = move |track: &Track| Some((Arc::clone(&track.series), Presence::of(track, range, lookback_ms)?));
    let keep = |mut more| {
        seen.append(&mut more);
        Ok(())
    };
    let of_tracks = move |tracks: &[Track]| tracks.iter().filter_map(of_track).collect_vec();
    tracks::fold(context, reader, &[HEARTBEAT, COUNTER], filters, range, of_tracks, keep).await?;

    let group = |series: &Series| keys.iter().map(|key| series.label(key).to_owned()).collect_vec();
    let join = |(group, own): (Vec<String>, Vec<(Arc<Series>, Presence)>)| {
        // Ray keeps listing a dead worker's counters.
        let has_heartbeat = own.iter().any(|(series, _)| series.name == HEARTBEAT);
        let telling = own.into_iter().filter(|(series, _)| series.name == HEARTBEAT || !has_heartbeat);
        Some((group, telling.map(|(_, presence)| presence).reduce(Presence::join)?))
    };
    Ok(seen.into_iter().into_group_map_by(|(series, _)| group(series)).into_iter().filter_map(join).collect())
}
