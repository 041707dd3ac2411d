//! Finelog's object layout: `HEAD.json` leads to a catalog, which names the live objects.
//!
//! The files are protobuf JSON, so 64-bit numbers are strings and default values are left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::error::{Error, ErrorKind, Result};
use futures::future::OptionFuture;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::location::{Location, join};
use crate::describer::{Described, Describer};
use crate::location::File;
use crate::schema::{DeclaredSchema, TELEMETRY_TABLE};
use crate::segment::Segment;
use crate::store::Store;

pub const TABLES: &str = "_finelog/tables";
pub const HEAD: &str = "HEAD.json";
const MAX_CHAIN: usize = 64;

/// The kind of a catalog file's entry in the disk cache.
const SAVED_NODE: &str = "catalog";

/// Catalog files by path and size. They are written once.
#[derive(Debug)]
pub struct Cache(moka::sync::Cache<(String, i64), (Arc<Node>, u32)>);

impl Cache {
    pub fn new(bytes: usize) -> Self {
        Self(moka::sync::Cache::builder().max_capacity(bytes as u64).weigher(|_, (_, size): &(_, u32)| *size).build())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Number(i64);

impl TryFrom<serde_json::Value> for Number {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or_else(|| format!("{value} is not an integer"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    format_version: Number,
    active_table_spec_version: Number,
    catalog: Option<Object>,
    tombstoned: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    object_id: String,
    byte_size: Number,
}

/// In format 1 a whole catalog. In format 2 a checkpoint, or a change to its parent.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    version_segments: Vec<Version>,
    retained_table_specs: Vec<TableSpec>,
    checkpoint: Option<Box<Node>>,
    parent: Option<Object>,
    delta: Option<Delta>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TableSpec {
    version: Number,
    logical_schema: DeclaredSchema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    table_spec_version: Number,
    live_segments: Vec<Entry>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Delta {
    /// The catalog after the change, without its segments.
    metadata: Option<Box<Node>>,
    segment_removals: Vec<Key>,
    segment_additions: Vec<Addition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Key {
    table_spec_version: Number,
    segment_id: String,
    retired: bool,
}

#[derive(Debug, Deserialize)]
struct Addition {
    key: Key,
    segment: Entry,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    segment_id: String,
    source: Object,
    row_count: Option<Number>,
    min_key_value: Option<String>,
    max_key_value: Option<String>,
}

fn broken(location: &Location, path: &str, cause: impl std::fmt::Display) -> Error {
    Error::source(format!("the catalog file {} is broken: {cause}", location.show(path)))
}

fn parse<T: DeserializeOwned>(location: &Location, path: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| broken(location, path, error))
}

async fn read_head(location: &Location, folder: &str) -> Result<Option<Head>> {
    let path = join(folder, HEAD);
    location.read(&path).await?.map(|json| parse(location, &path, &json)).transpose()
}

pub async fn exists(location: &Location, folder: &str) -> Result<bool> {
    Ok(read_head(location, folder).await?.is_some_and(|head| !head.tombstoned))
}

/// The live segments of the table whose `HEAD.json` is in `folder`.
///
/// `None` if the table has no head, or is still served from its folder in the directory layout.
pub async fn live_segments(folder: &str, describer: &Describer<'_>) -> Result<Option<Described>> {
    let (store, table, location) = (describer.store, describer.table, describer.store.location());
    let Some(head) = read_head(location, folder).await? else { return Ok(None) };
    if head.tombstoned {
        return Err(Error::invalid(format!("the table {table} in {location} was dropped")));
    }
    let objects = Objects { store, folder, table };
    let (chain, bytes) = objects.chain(&head).await?;
    // The files that a head leads to are written once. One that is repaired has another size.
    let version = format!("{head:?} {bytes}");
    if let Some(described) = describer.recall(&version).await {
        return Ok(Some(described));
    }
    let active = head.active_table_spec_version;
    let is_live = |key: &Key| key.table_spec_version == active && !key.retired;
    let mut live: BTreeMap<&str, &Entry> = BTreeMap::new();
    for node in chain.iter().rev() {
        let versions = &node.checkpoint.as_deref().unwrap_or(node).version_segments;
        let entries = versions.iter().filter(|version| version.table_spec_version == active);
        live.extend(entries.flat_map(|version| &version.live_segments).map(|entry| (&*entry.segment_id, entry)));
        let Some(delta) = &node.delta else { continue };
        for key in delta.segment_removals.iter().filter(|key| is_live(key)) {
            live.remove(&*key.segment_id);
        }
        let added = delta.segment_additions.iter().filter(|addition| is_live(&addition.key));
        live.extend(added.map(|addition| (&*addition.key.segment_id, &addition.segment)));
    }
    if active == Number(0) && live.is_empty() {
        return Ok(None);
    }
    let file = |entry: &Entry| -> Result<File> {
        let size = u64::try_from(entry.source.byte_size.0).unwrap_or(0);
        Ok(File { path: objects.path(&entry.source)?.into(), size, modified: None, tag: None })
    };
    if !table.starts_with(TELEMETRY_TABLE) {
        return describer.of_files(live.into_values().map(file).collect::<Result<_>>()?).await.map(Some);
    }
    // A telemetry table is keyed by time, and can have very many files. With its schema known, no footer need be read.
    let time = |key: &Option<String>| key.as_ref()?.parse::<i64>().ok();
    let schema = match (declared_schema(&chain, active), live.values().max_by_key(|entry| time(&entry.max_key_value))) {
        (Some(declared), _) => Some(store.descriptions.schemas.share(&declared.to_arrow())),
        // Finelog only ever adds columns, so the newest file has them all.
        (None, Some(newest)) => describer.schema_of(file(newest)?).await?,
        (None, None) => None,
    };
    let segment = |entry: &Entry| {
        let (rows, times) = (
            entry.row_count.map_or(1, |rows| rows.0.max(1)),
            time(&entry.min_key_value).zip(time(&entry.max_key_value)),
        );
        Ok(Segment::new(file(entry)?, rows, times, schema.clone()))
    };
    let segments = live.into_values().map(segment).collect::<Result<_>>()?;
    Ok(Some(describer.of_catalog(version, segments).await))
}

/// The columns of the table's `version`, from the newest catalog file in `chain` that gives them.
fn declared_schema(chain: &[Arc<Node>], version: Number) -> Option<&DeclaredSchema> {
    let catalogs = chain.iter().map(|node| {
        let changed = node.delta.as_ref().and_then(|delta| delta.metadata.as_deref());
        node.checkpoint.as_deref().or(changed).unwrap_or(node)
    });
    let spec = catalogs.flat_map(|catalog| &catalog.retained_table_specs).find(|spec| spec.version == version)?;
    Some(&spec.logical_schema).filter(|schema| schema.is_exact())
}

struct Objects<'a> {
    store: &'a Store,
    folder: &'a str,
    table: &'a str,
}

impl Objects<'_> {
    /// An id is relative to the store's root, which lies above a source that is one table's folder.
    fn path(&self, object: &Object) -> Result<String> {
        let id = object.object_id.as_str();
        let path = match self.folder {
            "" => id.strip_prefix(&format!("{TABLES}/{}/", self.table)),
            _ => Some(id),
        };
        let stays_inside =
            |path: &&str| path.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains('\\'));
        path.filter(stays_inside).map(String::from).ok_or_else(|| {
            Error::source(format!("the catalog of {} names the object `{id}`, which is outside the store", self.table))
        })
    }

    /// The catalog files from the head's back to a whole catalog, and the sum of their sizes.
    async fn chain(&self, head: &Head) -> Result<(Vec<Arc<Node>>, u64)> {
        let location = self.store.location();
        let head_path = join(self.folder, HEAD);
        let format = head.format_version.0;
        if !(1..=2).contains(&format) {
            return Err(broken(location, &head_path, format_args!("format {format} is unknown; 1 and 2 can be read")));
        }
        let mut next = head.catalog.clone().ok_or_else(|| broken(location, &head_path, "it names no catalog"))?;
        let (mut chain, mut visited, mut bytes) = (Vec::new(), Vec::new(), 0);
        loop {
            let path = self.path(&next)?;
            if visited.contains(&path) {
                return Err(broken(location, &path, "its chain of parents is a cycle"));
            }
            if chain.len() > MAX_CHAIN {
                return Err(broken(location, &path, format_args!("its chain is more than {MAX_CHAIN} deep")));
            }
            let (node, size) = self.node(&path, next.byte_size).await?;
            bytes += u64::from(size);
            chain.push(Arc::clone(&node));
            match (&node.checkpoint, &node.parent, &node.delta) {
                (Some(_), _, None) => return Ok((chain, bytes)),
                (None, None, None) if !node.version_segments.is_empty() => return Ok((chain, bytes)),
                (None, Some(parent), Some(_)) => next = parent.clone(),
                _ => return Err(broken(location, &path, "it holds neither a catalog nor a parent with a delta")),
            }
            visited.push(path);
        }
    }

    async fn node(&self, path: &str, size: Number) -> Result<(Arc<Node>, u32)> {
        let (location, cache) = (self.store.location(), &self.store.catalogs.0);
        let key = (path.to_owned(), size.0);
        if let Some(known) = cache.get(&key) {
            return Ok(known);
        }
        let missing =
            || Error::new(ErrorKind::Vanished, format!("the catalog file {} is missing", location.show(path)));
        // The source has just read the head, so it may read the catalog.
        let (disk, disk_key) = (self.store.disk_cache(), format!("{} {path}", size.0));
        let saved = OptionFuture::from(disk.map(|disk| disk.get(SAVED_NODE, disk_key.as_bytes()))).await.flatten();
        let json = match &saved {
            Some(json) => json.clone(),
            None => location.read(path).await?.ok_or_else(missing)?,
        };
        let node: (Arc<Node>, u32) = (parse(location, path, &json)?, u32::try_from(json.len()).unwrap_or(u32::MAX));
        // A file that is not what its parent recorded may be repaired under the same name.
        if i64::try_from(json.len()) == Ok(size.0) {
            cache.insert(key, node.clone());
            if let Some(disk) = disk.filter(|_| saved.is_none()) {
                disk.put(SAVED_NODE, disk_key.as_bytes(), json.into()).await;
            }
        }
        Ok(node)
    }
}
