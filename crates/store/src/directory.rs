//! Finelog's directory layout: `seg_L<level>_<first seq>.parquet` files, described by their footers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::descriptor::time_column;
use crate::footer::{Footer, Indexes};
use crate::location::{File, Location};
use crate::reader::FileReader;
use crate::schema::TELEMETRY_TIME;
use crate::segment::{Lineage, Segment, hull};

/// A segment's level and first `seq`. Projections and temporary files have other names.
pub fn parse_segment_name(name: &str) -> Option<(u32, i64)> {
    let (level, first_seq) = name.strip_prefix("seg_L")?.strip_suffix(".parquet")?.split_once('_')?;
    Some((level.parse().ok()?, first_seq.parse().ok()?))
}

pub fn is_segment(name: &str) -> bool {
    parse_segment_name(name).is_some()
}

/// Lets the files that have the same columns share one schema.
#[derive(Debug, Clone, Default)]
pub struct Schemas(Arc<Mutex<HashSet<SchemaRef>>>);

impl Schemas {
    pub fn share(&self, schema: &Schema) -> SchemaRef {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(schema).cloned().unwrap_or_else(|| {
            let shared = Arc::new(schema.clone());
            known.insert(Arc::clone(&shared));
            shared
        })
    }
}

/// Makes segments of one table's files.
pub struct Describer<'a> {
    pub location: &'a Location,
    pub schemas: &'a Schemas,
    /// The segments of the table's last listing, whose footers need not be read again.
    pub known: &'a [Arc<Segment>],
    pub is_telemetry: bool,
    pub budget: &'a Budget,
}

impl Describer<'_> {
    pub async fn describe(&self, files: Vec<File>) -> Result<Vec<Arc<Segment>>> {
        if self.known.iter().map(|segment| &segment.file).eq(&files) {
            return Ok(self.known.to_vec());
        }
        let (known, mut segments, mut readers) = (self.known_by_file(), Vec::new(), Vec::new());
        for file in files {
            match known.get(&file) {
                Some(&segment) => segments.push(Arc::clone(segment)),
                None => readers.push(FileReader::new(self.location.clone(), file, self.budget.clone())),
            }
        }
        let spawn = |reader| tokio::spawn(describe_one(reader, self.schemas.clone(), self.is_telemetry));
        let described: Vec<_> = stream::iter(readers)
            .map(|reader| async { AbortOnDropHandle::new(spawn(reader)).await? })
            .buffer_unordered(self.location.concurrency() * 4)
            .try_collect()
            .await?;
        segments.extend(described);
        segments.sort_unstable_by(|a, b| a.file.path.cmp(&b.file.path));
        Ok(segments)
    }

    pub fn known_by_file(&self) -> HashMap<&File, &Arc<Segment>> {
        self.known.iter().map(|segment| (&segment.file, segment)).collect()
    }
}

async fn describe_one(reader: FileReader, schemas: Schemas, is_telemetry: bool) -> Result<Arc<Segment>> {
    let file = reader.file().clone();
    let footer = Footer::read(reader, Indexes::Skip).await?;
    let (rows, schema) = (footer.metadata.file_metadata().num_rows(), footer.schema().ok());
    let bounds = |of_group: &dyn Fn(usize) -> Option<(i64, i64)>| {
        let groups = footer.metadata.row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0);
        hull(groups.map(|(group, _)| of_group(group)).collect::<Option<Vec<_>>>()?)
    };
    let time_column = if is_telemetry { Some(TELEMETRY_TIME) } else { schema.and_then(time_column) };
    let times = time_column.and_then(|column| bounds(&|group| footer.time_bounds(group, column)));
    // A catalog has settled which of its objects are live, whatever they are called. They have no modification time.
    let name = Some(file.name()).filter(|_| file.modified.is_some());
    let lineage = name.and_then(parse_segment_name).map(|(level, first)| Lineage {
        level,
        seqs: bounds(&|group| footer.integer_bounds(group, "seq")).unwrap_or((first, first.saturating_add(rows - 1))),
    });
    let folder_columns = footer.folder_columns.clone();
    let schema = schema.map(|own| {
        let in_path = folder_columns.iter().map(|column| Arc::new(Field::new(&column.name, DataType::Utf8, true)));
        schemas.share(&Schema::new(own.fields().iter().cloned().chain(in_path).collect::<Vec<_>>()))
    });
    Ok(Arc::new(Segment { lineage, folder_columns, ..Segment::new(file, rows, times, schema) }))
}

/// Leaves out empty files, and the inputs of a compaction whose output has appeared.
pub fn without_replaced(segments: &[Arc<Segment>]) -> Arc<[Arc<Segment>]> {
    let mut live: Vec<_> = segments.iter().filter(|segment| segment.rows > 0).cloned().collect();
    live.sort_by_key(|segment| segment.lineage.map(|lineage| (lineage.seqs.0, std::cmp::Reverse(lineage.level))));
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
