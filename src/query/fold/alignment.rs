//! Gives the gauges of one scrape the same time.
//!
//! A process stamps each row as it writes it. Between two of those stamps one engine has its new level and
//! another its old one, which is a total that never was, and `min` and `max` would find it.
//!
//! A scrape begins after a pause, as `series/scrape.rs` defines one. A sample takes the time of that beginning
//! if it is at most a second later, and its series has no other sample since then.

use itertools::Itertools;

use crate::series::Track;
use crate::time::SCRAPE_SPREAD_MS;

/// Changes the `times` of each of `tracks`. They stay in order, and apart.
pub fn align<'a>(tracks: impl Iterator<Item = &'a Track>, times: &mut [Vec<i64>]) {
    let process = |(track, _): &(&'a Track, _)| {
        let series = &*track.series;
        (&series.cluster, &series.service, &series.resource_json)
    };
    for members in tracks.zip(times).into_group_map_by(process).into_values().filter(|members| members.len() > 1) {
        let samples = members.into_iter().map(|(_, times)| {
            let mut previous = None;
            times.iter_mut().map(move |time| (previous.replace(*time), time))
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
        let begins = latest.replace(time).is_none_or(|latest| {
            let pause = time - latest;
            let fills_period = |previous: i64| pause * 10 >= (time - previous) * 9;
            pause > SCRAPE_SPREAD_MS || moment.iter().any(|(previous, _)| previous.is_some_and(fills_period))
        });
        if begins {
            began = time;
        }
        for (previous, own) in moment {
            if time - began <= SCRAPE_SPREAD_MS && previous.is_none_or(|previous| previous < began) {
                **own = began;
            }
        }
    }
}
