//! Finelog's directory layout: `seg_L<level>_<first seq>.parquet` files, of which a compaction's output replaces its inputs.

use std::sync::Arc;

use crate::segment::{Lineage, Segment};

/// A segment's level and first `seq`. Projections and temporary files have other names.
pub fn parse_segment_name(name: &str) -> Option<(u32, i64)> {
    let (level, first_seq) = name.strip_prefix("seg_L")?.strip_suffix(".parquet")?.split_once('_')?;
    Some((level.parse().ok()?, first_seq.parse().ok()?))
}

pub fn is_segment(name: &str) -> bool {
    parse_segment_name(name).is_some()
}

/// Leaves out empty files, and the inputs of a compaction whose output has appeared.
pub fn without_replaced(segments: &[Arc<Segment>]) -> Arc<[Arc<Segment>]> {
    let mut live: Vec<_> = segments.iter().filter(|segment| segment.rows > 0).cloned().collect();
    live.sort_by_cached_key(|segment| {
        segment.lineage.map(|lineage| (lineage.seqs.0, std::cmp::Reverse(lineage.level)))
    });
    // For each level, the highest `seq` among the files that start no later than this one.
    let mut reach: Vec<(u32, i64)> = Vec::new();
    live.retain(|segment| {
        let Some(Lineage { level, seqs: (_, last) }) = segment.lineage else { return true };
        let replaced = reach.iter().any(|&(higher, end)| higher > level && end >= last);
        match reach.iter_mut().find(|(same, _)| *same == level) {
            Some((_, end)) => *end = last.max(*end),
            None => reach.push((level, last)),
        }
        !replaced
    });
    live.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::location::File;

    #[test]
    fn only_data_files_are_segments() {
        assert_eq!(parse_segment_name("seg_L2_-000000000000000042.parquet"), Some((2, -42)));
        for name in
            ["seg_L1_1.parquet.fidx.power.parquet", "seg_L1_1.parquet.tmp", ".seg_L0_1.parquet", "seg_L_1.parquet"]
        {
            assert!(!is_segment(name), "{name}");
        }
    }

    #[test]
    fn a_file_inside_a_higher_level_is_replaced() {
        let segments = [(0, 1, 10), (0, 11, 20), (1, 1, 20), (0, 21, 30), (0, 15, 25), (1, -9, -1), (2, -9, -1)].map(
            |(level, first, last)| {
                let file = File { path: format!("{level}:{first}").into(), size: 1, modified: None, tag: None };
                Arc::new(Segment {
                    lineage: Some(Lineage { level, seqs: (first, last) }),
                    ..Segment::new(file, 1, None, None)
                })
            },
        );
        let live: Vec<_> = without_replaced(&segments).iter().map(|segment| segment.file.path.to_string()).collect();
        assert_eq!(live, ["2:-9", "1:1", "0:15", "0:21"]);
    }
}
