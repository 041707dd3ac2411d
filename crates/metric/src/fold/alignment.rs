//! Gives the gauges of one scrape the same time.
//!
//! A process stamps each row as it writes it. Between two of those stamps one engine has its new level and
//! another its old one, which is a total that never was, and `min`, `max` or `last` could find it.
//!
//! A scrape begins after a pause, as `series/scrape.rs` defines one. A sample takes the time of that beginning
//! if it is at most a second later, and its series has no other sample since then.

use std::sync::Arc;

use itertools::Itertools;

use crate::series::{Track, begins_burst};
use crate::time::SCRAPE_SPREAD_MS;

/// Each track's times stay in order, and apart.
pub fn align(tracks: &mut [Track]) {
    let process = |track: &&mut Track| {
        let series = &track.series;
        (series.cluster.clone(), series.service.clone(), series.resource_json.clone())
    };
    for members in tracks.iter_mut().into_group_map_by(process).into_values().filter(|members| members.len() > 1) {
        let samples = members.into_iter().map(|track| {
            let mut previous = None;
            Arc::make_mut(&mut track.times).iter_mut().map(move |time| (previous.replace(*time), time))
        });
        let mut samples = samples.flatten().collect_vec();
        samples.sort_by_key(|(_, time)| **time);
        align_process(&mut samples);
    }
}

/// Each sample, in time order, comes with the time of its series' previous one.
fn align_process(samples: &mut [(Option<i64>, &mut i64)]) {
    let (mut began, mut latest) = (i64::MIN, None);
    for moment in samples.chunk_by_mut(|a, b| a.1 == b.1) {
        let Some(time) = moment.first().map(|(_, time)| **time) else { continue };
        let priors = moment.iter().filter_map(|(previous, _)| *previous);
        if latest.replace(time).is_none_or(|latest| begins_burst(time, latest, priors)) {
            began = time;
        }
        for (previous, own) in moment {
            if time - began <= SCRAPE_SPREAD_MS && previous.is_none_or(|previous| previous < began) {
                **own = began;
            }
        }
    }
}
