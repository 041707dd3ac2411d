//! The short way to a histogram's tracks, for the usual case that its components' chunks hold the same regular scrapes.
//!
//! Finding the scrapes takes a pass over the times and the values of every component. Its outcome is kept with the
//! chunks, so that later queries unpack only the values that they want, and one list of times.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::chunk::{Chunk, Lineup, RegularScrapes};
use finelog_model::error::Result;
use finelog_model::read::StoredSeries;
use finelog_model::series::Series;
use finelog_model::time::SCRAPE_SPREAD_MS;
use itertools::Itertools;

use crate::scrape::{self, tells_resets};
use crate::track::{State, Track};

/// A chunk, and the positions of its samples that count.
type Slice = (Arc<Chunk>, Range<usize>);

/// The tracks of the `wanted` ones among a histogram's `members`. `None` if their chunks do not line up.
pub fn tracks(
    members: &[StoredSeries],
    wanted: impl Fn(&Series) -> bool,
    memory: &mut Reservation,
    budget: &Budget,
) -> Result<Option<Vec<Track>>> {
    let slices = members.iter().map(StoredSeries::slices).collect_vec();
    let Some((first, others)) = slices.split_first() else { return Ok(None) };
    if !others.iter().all(|own| own.iter().map(|slice| &slice.1).eq(first.iter().map(|slice| &slice.1))) {
        return Ok(None);
    }
    let count = members[0].len();
    let lists = 1 + members.iter().filter(|member| wanted(&member.series)).count();
    let bytes = count * (lists * size_of::<f64>() + size_of::<State>());
    memory.grow(bytes)?;
    let (mut times, mut states) = (Vec::with_capacity(count), vec![State::Counted; count]);
    // The time of the latest row so far, and each component's last value.
    let (mut end, mut last_values) = (i64::MIN, vec![f64::INFINITY; members.len()]);
    for (nth, (lead, positions)) in first.iter().enumerate() {
        let chunks = slices.iter().map(|own| &*own[nth].0).collect_vec();
        let (lineup, start) = (lineup(&chunks, budget)?, times.len());
        lead.append_times(positions.clone(), &mut times);
        let is_apart = |scrapes: &&RegularScrapes| {
            times[start] - i64::from(scrapes.leads[positions.start]) - SCRAPE_SPREAD_MS > end
        };
        let Some(RegularScrapes { leads, falls }) = lineup.scrapes.as_ref().filter(is_apart) else {
            memory.shrink(bytes);
            return Ok(None);
        };
        for (time, lead) in times[start..].iter_mut().zip(&leads[positions.clone()]) {
            *time -= i64::from(*lead);
        }
        for fall in falls.iter().filter(|fall| positions.contains(fall)) {
            states[start + fall - positions.start] = State::Fresh;
        }
        for (chunk, last_value) in chunks.iter().zip(&mut last_values) {
            if start == 0 || (chunk.value(positions.start) < *last_value && tells_resets(&chunk.series, members.len()))
            {
                states[start] = State::Fresh;
            }
            (*last_value, end) = (chunk.value(positions.end - 1), end.max(chunk.time(positions.end - 1)));
        }
    }
    let (times, states) = (Arc::new(times), Arc::new(states));
    let track = |(member, slices): (&StoredSeries, &Vec<&Slice>)| {
        let mut values = Vec::with_capacity(count);
        for (chunk, positions) in slices {
            chunk.append_values(positions.clone(), &mut values);
        }
        Track { series: Arc::clone(&member.series), times: Arc::clone(&times), values, states: Arc::clone(&states) }
    };
    Ok(Some(members.iter().zip(&slices).filter(|(member, _)| wanted(&member.series)).map(track).collect()))
}

/// How one chunk of each component lines up with the others. There is at least one.
fn lineup<'a>(chunks: &[&'a Chunk], budget: &Budget) -> Result<Cow<'a, Lineup>> {
    let ids = foldhash::quality::FixedState::default().hash_one(chunks.iter().map(|chunk| chunk.id).collect_vec());
    if let Some(known) = chunks[0].lineup.get().filter(|known| known.chunks == ids) {
        return Ok(Cow::Borrowed(known));
    }
    // Four lists of offsets, and one of times.
    let _memory = budget.reserve(chunks[0].positions().len() * size_of::<([i32; 4], i64)>())?;
    let scrapes = scrape::regular(chunks).map(|(times, falls)| RegularScrapes {
        leads: times.iter().enumerate().map(|(position, start)| (chunks[0].time(position) - start) as u16).collect(),
        falls: falls.into_iter().sorted_unstable().dedup().collect(),
    });
    let lineup = Lineup { chunks: ids, scrapes };
    // It fails if the chunk was lined up with others before, and this one is then worked out each time.
    let _ = chunks[0].lineup.set(Box::new(lineup.clone()));
    Ok(Cow::Owned(lineup))
}
