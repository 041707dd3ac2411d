//! Folds one producer into what it adds to its group.

use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::StoredSeries;
use finelog_model::series::{SampleType, Series};
use finelog_series::{Producer, Stretches, Track, Tracks};

use super::ending::Ending;
use super::group::Column;
use super::observation;
use super::sums::{self, Sums};
use super::total::{self, Births, Presence};
use crate::bare_lines::{POINT_BYTES, Points};
use crate::plan::{Operation, Plan, Statistic};
use crate::tally::Tally;

pub enum Contribution {
    Sums(Column, Sums),
    /// How a counter ended, and its last delta per millisecond.
    LastRate(Ending, Option<f64>),
    Presence(Presence),
    /// Gauges are combined moment by moment, so none can be folded alone.
    Gauge(StoredSeries),
    /// Each observation, with the start of its step.
    Observations(Points),
}

pub struct FoldedProducer {
    /// The values of the labels that the plan groups by.
    pub labels: Vec<String>,
    /// If not, a filter hides its process, and it only tells which processes of its engine came after which.
    pub is_selected: bool,
    pub contributions: Vec<Contribution>,
    pub tallies: Vec<Tally>,
    /// Pays for the contributions.
    pub memory: Reservation,
}

/// The series of a producer that the plan's answer depends on, in the shape that their type is folded from.
pub enum Unpacked {
    /// Still in their chunks, since all of a group's gauges must be at hand at once.
    Gauges(Vec<StoredSeries>),
    /// With the finite buckets that are still in their chunks.
    Tracks(Tracks, Vec<StoredSeries>),
}

impl Unpacked {
    /// `filters` are the plan's [`Plan::scan_filters`].
    pub fn new(producer: Producer, plan: &Plan, filters: &[Filter], budget: &Budget) -> Result<Self> {
        budget.check()?;
        if !producer.series().any(|series| series.matches(filters)) {
            return Ok(Self::Gauges(Vec::new()));
        }
        if producer.series().all(|series| series.sample_type == SampleType::Gauge) {
            let mut gauges = producer.into_members();
            gauges.retain(|gauge| gauge.series.matches(filters));
            return Ok(Self::Gauges(gauges));
        }
        let spares_buckets = spares_buckets(&producer, plan, filters);
        let is_spare = |series: &Series| spares_buckets && series.le.is_some_and(f64::is_finite);
        let (tracks, spared) = producer.tracks_sparing(|series| series.matches(filters), is_spare, budget)?;
        Ok(Self::Tracks(tracks, spared))
    }

    /// A producer's series all belong to one process, so a filter hides all of them or none.
    fn is_selected(&self, plan: &Plan) -> bool {
        match self {
            Self::Gauges(gauges) => gauges.iter().all(|gauge| gauge.series.matches(&plan.filters)),
            Self::Tracks(unpacked, _) => unpacked.tracks.iter().all(|track| track.series.matches(&plan.filters)),
        }
    }

    pub fn tallies(&self, plan: &Plan) -> Vec<Tally> {
        match self {
            _ if !self.is_selected(plan) => Vec::new(),
            Self::Gauges(gauges) => gauges.iter().map(|gauge| Tally::of_gauge(gauge, plan.range)).collect(),
            Self::Tracks(Tracks { tracks, .. }, _) => {
                // A finite bucket whose scrapes are those of the count or the sum has nothing of its own to tell.
                let is_implied = |track: &Track| {
                    track.series.le.is_some_and(f64::is_finite)
                        && tracks
                            .last()
                            .is_some_and(|last| last.series.le.is_none() && Arc::ptr_eq(&track.states, &last.states))
                };
                tracks.iter().filter(|track| !is_implied(track)).map(|track| Tally::of(track, plan)).collect()
            }
        }
    }

    pub fn fold(self, plan: &Plan, births: &Births, budget: &Budget) -> Result<FoldedProducer> {
        let (tallies, is_selected) = (self.tallies(plan), self.is_selected(plan));
        let is_input = input_test(plan);
        let (labels, mut contributions) = match self {
            Self::Gauges(mut gauges) => {
                gauges.retain(|gauge| is_input(&gauge.series));
                (
                    gauges.first().map(|gauge| plan.group_of(&gauge.series)),
                    gauges.into_iter().map(Contribution::Gauge).collect(),
                )
            }
            Self::Tracks(Tracks { mut tracks, memory: _paid }, mut spared) => {
                tracks.retain(|track| is_input(&track.series));
                spared.retain(|bucket| is_input(&bucket.series));
                (
                    tracks.first().map(|track| plan.group_of(&track.series)),
                    contributions(plan, &tracks, &spared, births),
                )
            }
        };
        contributions.retain(|contribution| contribution.points() != Some(0));
        let memory =
            budget.reserve(contributions.iter().filter_map(Contribution::points).sum::<usize>() * POINT_BYTES)?;
        Ok(FoldedProducer { labels: labels.unwrap_or_default(), is_selected, contributions, tallies, memory })
    }
}

impl Contribution {
    /// How many points it has, if it is made of points.
    fn points(&self) -> Option<usize> {
        match self {
            Self::Sums(_, sums) => Some(sums.steps.len()),
            Self::Observations(points) => Some(points.len()),
            Self::LastRate(..) | Self::Presence(_) | Self::Gauge(_) => None,
        }
    }
}

/// Tells whether a series is one of the plan's rows.
fn input_test(plan: &Plan) -> impl Fn(&Series) -> bool {
    let (names, types) = plan.rows();
    move |series| names.contains(&series.name) && types.contains(&series.sample_type)
}

/// Whether the plan can do without the tracks of the producer's finite buckets, where all its scrapes are whole.
fn spares_buckets(producer: &Producer, plan: &Plan, filters: &[Filter]) -> bool {
    let Some(top) = producer.series().find(|series| series.le == Some(f64::INFINITY)) else { return false };
    // Of the buckets, a plan that reads none needs only the top one, which tells whether its scrapes are whole.
    if !plan.rows().0.iter().any(|name| name.ends_with("_bucket")) {
        return true;
    }
    // The top one gives the others their stretches, and the count or the sum stands for them among the tallies.
    matches!(plan.operation, Operation::Snapshots(_))
        && top.matches(filters)
        && input_test(plan)(top)
        && producer.series().any(|series| series.le.is_none() && series.matches(filters))
}

/// `tracks` are the plan's rows of one producer: one series, a count and a sum, or the buckets that were not `spared`.
fn contributions(plan: &Plan, tracks: &[Track], spared: &[StoredSeries], births: &Births) -> Vec<Contribution> {
    let Some(track) = tracks.first() else { return Vec::new() };
    let mean_of =
        |(counts, totals)| vec![Contribution::Sums(Column::Count, counts), Contribution::Sums(Column::Total, totals)];
    match &plan.operation {
        Operation::Increase => vec![Contribution::Sums(Column::Total, sums::deltas(plan, track))],
        Operation::Total => {
            let (work, presence) = total::work(plan, track, births);
            presence.map(Contribution::Presence).into_iter().chain([Contribution::Sums(Column::Total, work)]).collect()
        }
        Operation::Lifetime => vec![Contribution::Sums(Column::Total, sums::increments(plan, track))],
        Operation::Rate => {
            let last_rate = Ending::of_track(track, plan.range).map(|(ending, last)| {
                let per_ms =
                    last.delta.zip(last.previous_time).map(|(delta, start)| delta / (last.time - start) as f64);
                Contribution::LastRate(ending, per_ms)
            });
            last_rate.into_iter().chain([Contribution::Sums(Column::Total, sums::spread_deltas(plan, track))]).collect()
        }
        Operation::Snapshots(Statistic::Mean) => match tracks {
            [count, sum] => mean_of(sums::paired_deltas(plan, count, sum)),
            // The survey warns of a producer that lacks one of the two.
            _ => Vec::new(),
        },
        Operation::Snapshots(_) => {
            let shared = Stretches::of(track, plan.range, plan.step);
            let bucket = |track: &Track| {
                let deltas =
                    if shared.fits(track) { sums::of_stretches(&shared, track) } else { sums::deltas(plan, track) };
                Some(Contribution::Sums(Column::Bucket(track.series.le?), deltas))
            };
            let spared_bucket = |stored: &StoredSeries| {
                Some(Contribution::Sums(Column::Bucket(stored.series.le?), sums::of_spared(&shared, stored)))
            };
            spared.iter().filter_map(spared_bucket).chain(tracks.iter().filter_map(bucket)).collect()
        }
        Operation::Observations(Statistic::Mean) => mean_of(observation::count_and_sum(plan, track, |value| value)),
        Operation::Observations(Statistic::ShareBelow(threshold)) => {
            mean_of(observation::count_and_sum(plan, track, |value| f64::from(value <= *threshold)))
        }
        Operation::Observations(Statistic::Heatmap) => {
            let buckets = observation::buckets(plan, track).into_iter();
            buckets.map(|(le, counts)| Contribution::Sums(Column::Bucket(le), counts)).collect()
        }
        Operation::Observations(Statistic::Quantiles { .. }) => {
            vec![Contribution::Observations(observation::in_steps(plan, track))]
        }
        // The rows of such a plan are gauges, which never become tracks.
        Operation::Gauge(..) => Vec::new(),
    }
}
