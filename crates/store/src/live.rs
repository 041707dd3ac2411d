//! The live segments of a table, and what is worked out from all of them. It lasts for as long as they do not change.

use std::sync::Arc;

use finelog_model::time::TimeRange;
use itertools::Itertools;

use crate::segment::{Segment, hull};

/// How many segments, in the order of their times, one comparison with a range can rule out.
const SEGMENTS_PER_STRETCH: usize = 64;

#[derive(Debug, Default)]
pub struct Live {
    pub segments: Arc<[Arc<Segment>]>,
    pub rows: u64,
    /// The first and last time of the segments whose times are known.
    pub times: Option<(i64, i64)>,
    /// The positions of the other segments.
    untimed: Vec<usize>,
    stretches: Vec<Stretch>,
}

/// The positions of some segments that begin at about the same time, and the bounds of all their times.
#[derive(Debug)]
struct Stretch {
    positions: Vec<usize>,
    times: (i64, i64),
}

impl Live {
    pub fn new(segments: Arc<[Arc<Segment>]>) -> Self {
        let timed = segments.iter().enumerate().filter_map(|(position, segment)| Some((segment.times?, position)));
        let timed = timed.sorted().collect_vec();
        let stretch = |timed: &[((i64, i64), usize)]| {
            let times = hull(timed.iter().map(|&(times, _)| times))?;
            Some(Stretch { positions: timed.iter().map(|&(_, position)| position).collect(), times })
        };
        let stretches = timed.chunks(SEGMENTS_PER_STRETCH).filter_map(stretch).collect_vec();
        Self {
            rows: segments.iter().map(|segment| segment.rows.unsigned_abs()).sum(),
            times: hull(stretches.iter().map(|stretch| stretch.times)),
            untimed: segments.iter().positions(|segment| segment.times.is_none()).collect(),
            stretches,
            segments,
        }
    }

    /// The segments that may have rows in `range`, in their order.
    pub fn overlapping(&self, range: TimeRange) -> impl Iterator<Item = &Arc<Segment>> {
        let near = self.stretches.iter().filter(|stretch| range.overlaps(stretch.times.0, stretch.times.1));
        let positions = near.flat_map(|stretch| &stretch.positions).chain(&self.untimed).sorted();
        let segments = positions.filter_map(|&position| self.segments.get(position));
        segments.filter(move |segment| segment.overlaps(range))
    }

    pub fn untimed(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.untimed.iter().filter_map(|&position| self.segments.get(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::location::File;

    #[test]
    fn the_index_finds_what_a_search_of_every_segment_finds() {
        let segment = |number: i64| {
            let first = number * 7919 % 1000;
            let times = (number % 97 != 0).then_some((first, first + if number % 50 == 1 { 300 } else { 2 }));
            Arc::new(Segment::new(File { path: "".into(), size: 1, modified: None, tag: None }, number, times, None))
        };
        let live = Live::new((0..500).map(segment).collect());
        for from in -5..1400 {
            let meets =
                |segment: &&Arc<Segment>| segment.times.is_none_or(|(first, last)| first < from + 4 && last >= from);
            let expected = live.segments.iter().filter(meets).map(|segment| segment.rows).collect_vec();
            let found = live.overlapping(TimeRange::new(from, from + 4).unwrap());
            assert_eq!(found.map(|segment| segment.rows).collect_vec(), expected);
        }
    }
}
