//! Keeps the descriptions of a table's files in the disk cache, in two entries.
//!
//! One entry has all that were known at some time, and the other those that have been added since. So a new file in a
//! large table rewrites only the small one. Processes may overwrite each other's entries: a description is used only for
//! the version of the file that it was made from, and one that is lost is made again.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use arrow::ipc::root_as_schema;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::describer::Schemas;
use crate::disk_cache::DiskCache;
use crate::folder_columns::FolderColumn;
use crate::location::File;
use crate::segment::{Lineage, Part, Segment};

const BASE: &str = "segments";
const ADDED: &str = "added segments";

#[derive(Debug)]
pub struct SavedSegments {
    key: String,
    /// The number of segments in the base.
    in_base: usize,
    added: Vec<Arc<Segment>>,
    has_unsaved: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// In Arrow's IPC form.
    schemas: Vec<Vec<u8>>,
    segments: Vec<Description>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    file: File,
    rows: i64,
    times: Option<(i64, i64)>,
    folder_columns: Vec<FolderColumn>,
    /// A position in the entry's schemas.
    schema: Option<usize>,
    lineage: Option<Lineage>,
    parts: Option<Vec<Part>>,
}

impl SavedSegments {
    /// With the segments that the cache has under `key`, the most recently described last.
    pub async fn load(cache: &DiskCache, key: String, schemas: &Schemas) -> (Self, Vec<Arc<Segment>>) {
        let (base, added) = tokio::join!(cache.get(BASE, key.as_bytes()), cache.get(ADDED, key.as_bytes()));
        let [mut all, added] = [base, added].map(|entry| decode(&entry?, schemas)).map(Option::unwrap_or_default);
        let in_base = all.len();
        all.extend(added.iter().cloned());
        (Self { key, in_base, added, has_unsaved: false }, all)
    }

    pub fn add(&mut self, segment: Arc<Segment>) {
        self.added.push(segment);
        self.has_unsaved = true;
    }

    /// `all` are the table's segments by path, with those that were added.
    pub async fn save(&mut self, cache: &DiskCache, all: &foldhash::HashMap<Arc<str>, Arc<Segment>>) {
        if !self.has_unsaved {
            return;
        }
        if self.added.len() > self.in_base / 16
            && let Some(base) = encode(all.values())
        {
            cache.put(BASE, self.key.as_bytes(), base).await;
            self.in_base = all.len();
            self.added.clear();
        }
        if let Some(added) = encode(self.added.iter()) {
            cache.put(ADDED, self.key.as_bytes(), added).await;
        }
        self.has_unsaved = false;
    }
}

/// `None` if a file has a time before 1970.
fn encode<'a>(segments: impl Iterator<Item = &'a Arc<Segment>>) -> Option<Vec<u8>> {
    let mut schemas: Vec<&SchemaRef> = Vec::new();
    let mut position = |schema: &'a SchemaRef| {
        schemas.iter().position(|known| Arc::ptr_eq(known, schema)).unwrap_or_else(|| {
            schemas.push(schema);
            schemas.len() - 1
        })
    };
    let describe = |segment: &'a Arc<Segment>| Description {
        file: segment.file.clone(),
        rows: segment.rows,
        times: segment.times,
        folder_columns: segment.folder_columns.clone(),
        schema: segment.schema.as_ref().map(&mut position),
        lineage: segment.lineage,
        parts: segment.parts.get().cloned(),
    };
    let segments = segments.map(describe).collect();
    let schemas = schemas.iter().map(|schema| IpcSchemaEncoder::new().schema_to_fb(schema).finished_data().to_vec());
    bincode::serialize(&Entry { schemas: schemas.collect(), segments }).ok()
}

fn decode(entry: &[u8], shared: &Schemas) -> Option<Vec<Arc<Segment>>> {
    let entry: Entry = bincode::deserialize(entry).ok()?;
    let schemas = entry.schemas.iter().map(|schema| Some(shared.share(&fb_to_schema(root_as_schema(schema).ok()?))));
    let schemas: Vec<SchemaRef> = schemas.collect::<Option<_>>()?;
    let segment = |Description { file, rows, times, folder_columns, schema, lineage, parts }| {
        let schema = match schema {
            Some(position) => Some(Arc::clone(schemas.get(position)?)),
            None => None,
        };
        Some(Arc::new(Segment { file, rows, times, folder_columns, schema, lineage, parts: OnceCell::new_with(parts) }))
    };
    entry.segments.into_iter().map(segment).collect()
}
