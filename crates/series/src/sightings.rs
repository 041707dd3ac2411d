//! Reduces a series' times to those in which it was seen without a long pause, so that a listing does not depend on which
//! samples share a file.

use std::sync::Arc;

use finelog_model::chunk::Chunk;
use finelog_model::read::Sighting;
use finelog_model::series::Series;
use itertools::Itertools;

/// A first and a last time.
pub type Span = (i64, i64);

/// Joins each span to the one before, if it begins in that one or soon after it.
pub fn joined(spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    spans.coalesce(|a, b| {
        let goes_on = (a.0..=a.1.saturating_add(Sighting::LONGEST_PAUSE_MS)).contains(&b.0);
        if goes_on { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) }
    })
}

/// Chunks without samples, for `spans` in any order.
pub fn listed(series: Arc<Series>, spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Arc<Chunk>> {
    joined(spans.sorted_unstable()).map(move |(first, last)| Arc::new(Chunk::listed(Arc::clone(&series), first, last)))
}

/// The spans of a chunk, which may be a listed one already.
pub fn of_chunk(chunk: &Chunk) -> impl Iterator<Item = Span> {
    let times = chunk.positions().map(|position| chunk.time(position));
    joined(times.map(|time| (time, time)).chain(chunk.positions().is_empty().then_some((chunk.first, chunk.last))))
}
