//! Makes segments of a table's files, and reads no footer twice.
//!
//! Each description is kept as soon as it is made, so a listing that is cancelled leaves less for the next one to do.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::datatypes::{Schema, SchemaRef};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::sync::lock;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;

use crate::descriptor::Descriptor;
use crate::directory::without_replaced;
use crate::footer::{Footer, Indexes};
use crate::live::Live;
use crate::location::File;
use crate::reader::FileReader;
use crate::saved_segments::SavedSegments;
use crate::segment::Segment;
use crate::store::Store;

/// How often a long listing saves what it has learnt, in case its process ends first.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// How long a source that has opened one of a table's files is taken to be allowed to read that table.
const ACCESS_LIFE: Duration = Duration::from_secs(60);

/// Lets the files that have the same columns share one schema.
#[derive(Debug, Clone, Default)]
pub struct Schemas(Arc<Mutex<HashSet<SchemaRef>>>);

impl Schemas {
    pub fn share(&self, schema: &Schema) -> SchemaRef {
        let mut known = lock(&self.0);
        known.get(schema).cloned().unwrap_or_else(|| {
            let shared = Arc::new(schema.clone());
            known.insert(Arc::clone(&shared));
            shared
        })
    }
}

/// A table as its files describe it.
#[derive(Debug, Clone)]
pub struct Described {
    pub live: Arc<Live>,
    pub descriptor: Arc<Descriptor>,
    /// Whether it has any file, even an empty one.
    pub has_files: bool,
}

/// What a store has learnt about the files of its tables.
#[derive(Debug, Default)]
pub struct Descriptions {
    pub schemas: Schemas,
    tables: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Known>>>>,
}

/// What has been learnt about one table.
#[derive(Debug, Default)]
struct Known {
    /// By path. Replaced files are here too, for as long as they are listed.
    segments: foldhash::HashMap<Arc<str>, Arc<Segment>>,
    last: Option<(Origin, Described)>,
    /// `None` until the disk cache has been read.
    saved: Option<SavedSegments>,
    had_access: Option<Instant>,
}

/// What a table's segments were made from.
#[derive(Debug)]
enum Origin {
    Files(Arc<[File]>),
    /// A text that changes whenever the catalog does.
    Catalog(String),
}

impl Known {
    fn get(&self, file: &File) -> Option<&Arc<Segment>> {
        self.segments.get(&file.path).filter(|segment| segment.file == *file)
    }

    fn insert(&mut self, segment: Arc<Segment>) {
        self.segments.insert(Arc::clone(&segment.file.path), segment);
    }

    fn keep_only(&mut self, segments: &[Arc<Segment>]) {
        self.segments.clear();
        segments.iter().for_each(|segment| self.insert(Arc::clone(segment)));
    }
}

/// Describes one table for one request.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub store: &'a Store,
    pub table: &'a str,
    pub is_telemetry: bool,
    pub budget: &'a Budget,
}

impl Describer<'_> {
    /// The table that consists of `files`, from their footers.
    pub async fn of_files(&self, files: Arc<[File]>) -> Result<Described> {
        let mut known = self.known().await;
        let may_use_disk = self.check_access(&mut known, files.last()).await;
        if let Some((Origin::Files(last), described)) = &known.last
            && (Arc::ptr_eq(last, &files) || *last == files)
        {
            return Ok(described.clone());
        }
        if let Some(cache) = self.store.disk_cache().filter(|_| may_use_disk && known.saved.is_none()) {
            let (saved, segments) = SavedSegments::load(cache, self.key(), &self.store.descriptions.schemas).await;
            known.segments.reserve(segments.len());
            segments.into_iter().for_each(|segment| known.insert(segment));
            known.saved = Some(saved);
        }
        let (mut segments, mut missing) = (Vec::with_capacity(files.len()), Vec::new());
        for file in files.iter() {
            match known.get(file) {
                Some(segment) => segments.push(Arc::clone(segment)),
                None => missing.push(file.clone()),
            }
        }
        if known.segments.len() > segments.len() {
            known.keep_only(&segments);
        }
        let has_new = !missing.is_empty();
        let outcome = self.read_footers(missing, &mut known).await;
        self.save(&mut known).await;
        outcome?;
        if has_new {
            segments = files.iter().filter_map(|file| known.get(file).cloned()).collect();
        }
        Ok(self.remember(&mut known, Origin::Files(files), &segments))
    }

    /// What [`Self::of_catalog`] last gave, if that was for the same `version` of the catalog.
    pub async fn recall(&self, version: &str) -> Option<Described> {
        let mut known = self.known().await;
        let Some((Origin::Catalog(last), described)) = &known.last else { return None };
        let described = (last == version).then(|| described.clone())?;
        self.check_access(&mut known, described.live.segments.last().map(|segment| &segment.file)).await;
        Some(described)
    }

    /// The table that a catalog says consists of `segments`.
    pub async fn of_catalog(&self, version: String, segments: Vec<Segment>) -> Described {
        let mut known = self.known().await;
        self.check_access(&mut known, segments.last().map(|segment| &segment.file)).await;
        let share = |segment: Segment| known.get(&segment.file).cloned().unwrap_or_else(|| Arc::new(segment));
        let segments: Vec<_> = segments.into_iter().map(share).collect();
        known.keep_only(&segments);
        self.remember(&mut known, Origin::Catalog(version), &segments)
    }

    /// The columns of one of the table's files, if it has rows. The table's other files are not forgotten.
    pub async fn schema_of(&self, file: File) -> Result<Option<SchemaRef>> {
        let table = &format!("{}/schema", self.table);
        let described = Describer { table, ..*self }.of_files([file].into()).await?;
        Ok(described.live.segments.first().and_then(|segment| segment.schema.clone()))
    }

    /// The table, if it has no files.
    pub fn without_files(&self) -> Described {
        self.assemble(&[])
    }

    /// A file's times are of another column in a table that is not telemetry, so that is part of the key.
    fn key(&self) -> String {
        format!("{} {}", self.is_telemetry, self.table)
    }

    async fn known(&self) -> OwnedMutexGuard<Known> {
        let tables = &self.store.descriptions.tables;
        let known = Arc::clone(lock(tables).entry(self.key()).or_default());
        known.lock_owned().await
    }

    /// Whether the disk cache may stand in for the table's files. Listing them does not show that they may be read.
    async fn check_access(&self, known: &mut Known, file: Option<&File>) -> bool {
        let Some((cache, file)) = self.store.disk_cache().zip(file) else { return false };
        if known.had_access.is_none_or(|time| time.elapsed() > ACCESS_LIFE) {
            known.had_access = self.store.location().can_read(file).await.then(Instant::now);
            cache.note_access(self.table, known.had_access.is_some());
        }
        known.had_access.is_some()
    }

    async fn read_footers(&self, files: Vec<File>, known: &mut Known) -> Result<()> {
        let (store, is_telemetry) = (self.store, self.is_telemetry);
        // The newest files are the likeliest to be decoded next.
        let first_kept = files.len() - store.footers.room_for(files.iter().rev(), store.location());
        let describe = |(position, file): (usize, File)| {
            let footers = (position >= first_kept && Footer::holds_all_of(&file)).then(|| store.footers.clone());
            let reader = FileReader::new(store.location().clone(), file.clone(), self.budget.clone());
            let schemas = store.descriptions.schemas.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                let footer = match footers {
                    Some(footers) => footers.get(reader).await?,
                    None => Arc::new(Footer::read(reader, Indexes::Skip).await?),
                };
                Result::<_>::Ok(Arc::new(Segment::of_footer(file, &footer, &schemas, is_telemetry)))
            }))
        };
        let tasks = stream::iter(files.into_iter().enumerate()).map(describe);
        let (mut described, mut saved) = (tasks.buffer_unordered(store.location().concurrency() * 4), Instant::now());
        while let Some(segment) = described.try_next().await? {
            let segment = segment?;
            if let Some(saved) = &mut known.saved {
                saved.add(Arc::clone(&segment));
            }
            known.insert(segment);
            if saved.elapsed() > SAVE_INTERVAL {
                self.save(known).await;
                saved = Instant::now();
            }
        }
        Ok(())
    }

    async fn save(&self, known: &mut Known) {
        if let Some((cache, saved)) = self.store.disk_cache().zip(known.saved.as_mut()) {
            saved.save(cache, &known.segments).await;
        }
    }

    fn remember(&self, known: &mut Known, origin: Origin, segments: &[Arc<Segment>]) -> Described {
        known.last.insert((origin, self.assemble(segments))).1.clone()
    }

    fn assemble(&self, segments: &[Arc<Segment>]) -> Described {
        let live = Live::new(without_replaced(segments));
        let schemas = live.segments.iter().filter_map(|segment| segment.schema.as_ref());
        let descriptor = Arc::new(Descriptor::new(self.table, self.is_telemetry, schemas));
        Described { live: Arc::new(live), descriptor, has_files: !segments.is_empty() }
    }
}
