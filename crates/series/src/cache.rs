//! Keeps the decoded blocks of each version of each file, in bounded memory.
//!
//! No entry depends on a query's range or on the clock. Late rows and compactions come as new
//! files, so they show in the next answer, and the entries of replaced files age out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use finelog_model::budget::{Budget, Counted};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::time::TimeRange;
use finelog_store::{File, Part, Segment, Table};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use moka::policy::EvictionPolicy;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use crate::block::{Block, Visit};
use crate::bunch::{Bunch, Bunches};
use crate::decode::Decoding;
use crate::interner::Interner;
use crate::load::Loader;
use crate::log::{Log, parsed};
use crate::scope::{Content, Scope};

/// Decoding a part takes up to 32 MiB, and all decoders together should leave three quarters of the memory free.
const MEMORY_PER_DECODER: usize = 128 << 20;

#[derive(Debug)]
pub struct SeriesCache {
    blocks: moka::future::Cache<Key, Arc<Block>>,
    bunches: Bunches,
    pub(crate) interner: Interner,
    pub(crate) decoding: Decoding,
    /// Bounds how many parts are decoded at once, by all queries together.
    decoders: OnceLock<Semaphore>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    source: Source,
    scope: Scope,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Source {
    /// The part of a file that begins with this row group.
    Part(File, usize),
    Bunch(Arc<Bunch>),
    /// The same files, for the block that has all their samples as bytes.
    Packed(Arc<Bunch>),
}

impl Key {
    pub fn of_part(segment: &Segment, part: &Part, scope: &Scope) -> Self {
        Self { source: Source::Part(segment.file.clone(), part.groups.start), scope: scope.clone() }
    }

    pub fn of_bunch(bunch: &Arc<Bunch>, scope: &Scope) -> Self {
        Self { source: Source::Bunch(Arc::clone(bunch)), scope: scope.clone() }
    }

    pub fn of_packed(bunch: &Arc<Bunch>, scope: &Scope) -> Self {
        Self { source: Source::Packed(Arc::clone(bunch)), scope: scope.whole() }
    }
}

impl SeriesCache {
    pub fn new(cache_bytes: usize, decoding: Decoding) -> Arc<Self> {
        let weigh = |_: &Key, block: &Arc<Block>| {
            u32::try_from(512 + block.memory.size() + block.series_bytes).unwrap_or(u32::MAX)
        };
        // The default policy would refuse a new segment in favour of the often-read files that it replaced.
        let blocks = moka::future::Cache::builder()
            .max_capacity(cache_bytes as u64)
            .weigher(weigh)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        let (bunches, interner, decoders) = Default::default();
        Arc::new(Self { blocks, bunches, interner, decoding, decoders })
    }

    /// Shows `visit` blocks that hold each row in `range` once, in no order, and loads those that are not cached.
    pub(crate) async fn visit_blocks(
        self: &Arc<Self>,
        table: &Table,
        range: TimeRange,
        scope: &Scope,
        budget: &Budget,
        visit: Visit<'_>,
    ) -> Result<()> {
        let (concurrency, usage, bunched) = (table.location().concurrency(), budget.usage(), self.bunches.of(table));
        let loader = Loader { cache: Arc::clone(self), table: table.clone(), budget: budget.clone() };
        let mut segments: Vec<Arc<Segment>> =
            bunched.others.iter().filter(|own| own.overlaps(range)).cloned().collect();
        // A bunch is decoded for all jobs and names, which can take as much as a part however little is wanted.
        let affords_bunches = budget.limits().memory_bytes >= MEMORY_PER_DECODER;
        // A search of the whole store for one name is made for a message, and no panel will want the other names.
        let may_pack = range != TimeRange::ALL || scope.names.is_none() || scope.content == Content::Samples;
        let mut missing = Vec::new();
        for bunch in &bunched.bunches {
            let wanted = bunch.overlapping(range).count();
            if wanted == 0 {
                continue;
            }
            budget.checkpoint().await?;
            if let Some(block) = self.get(&Key::of_bunch(bunch, scope)).await {
                usage.add(Counted::CacheHits, 1);
                visit(&block)?;
            } else if affords_bunches && wanted == bunch.segments.len() {
                let (loader, bunch, scope) = (loader.clone(), Arc::clone(bunch), scope.clone());
                missing.push(Load(async move { loader.bunch(&bunch, &scope, may_pack).await }.boxed()));
            } else if affords_bunches && let Some(block) = loader.known_bunch(bunch, scope).boxed().await? {
                usage.add(Counted::CacheMisses, 1);
                visit(&block)?;
            } else {
                // A file outside the range is never read: it would cost time, and it may be damaged.
                segments.extend(bunch.overlapping(range).cloned());
                continue;
            }
            usage.add(Counted::Segments, wanted as u64);
        }
        usage.add(Counted::Segments, segments.len() as u64);
        let mut divided = stream::iter(segments)
            .map(|segment| async move { Ok::<_, Error>((table.parts(&segment, budget).await?.to_vec(), segment)) })
            .buffered(concurrency);
        while let Some((parts, segment)) = divided.try_next().await? {
            budget.checkpoint().await?;
            for part in parts.into_iter().filter(|part| range.overlaps(part.times.0, part.times.1)) {
                if let Some(block) = self.get(&Key::of_part(&segment, &part, scope)).await {
                    usage.add(Counted::CacheHits, 1);
                    visit(&block)?;
                } else {
                    let (loader, segment, scope) = (loader.clone(), Arc::clone(&segment), scope.clone());
                    missing.push(Load(async move { loader.part(&segment, &part, &scope).await }.boxed()));
                }
            }
        }
        usage.add(Counted::CacheMisses, missing.len() as u64);
        self.visit_loaded(missing, concurrency, visit).await
    }

    /// Shows `visit` what is parsed of each file of the log that overlaps `range`, in no order.
    pub(crate) async fn visit_log(
        self: &Arc<Self>,
        log: &Log,
        range: TimeRange,
        scope: &Scope,
        budget: &Budget,
        visit: Visit<'_>,
    ) -> Result<()> {
        let key = |segment: &Segment| Key { source: Source::Part(segment.file.clone(), 0), scope: scope.clone() };
        let (table, mut missing) = (log.table(), Vec::new());
        for segment in table.overlapping(range).cloned().collect::<Vec<_>>() {
            match self.get(&key(&segment)).await {
                Some(block) => visit(&block)?,
                None => missing.push((key(&segment), segment)),
            }
        }
        budget.usage().add(Counted::CacheMisses, missing.len() as u64);
        let loads = missing.into_iter().map(|(key, segment)| {
            let (cache, log, budget) = (Arc::clone(self), log.clone(), budget.clone());
            async move {
                let scope = key.scope.clone();
                cache.get_or_load(key, || parsed::of_file(&log, &segment, &scope, &budget)).await
            }
            .boxed()
        });
        self.visit_loaded(loads.map(Load).collect(), table.location().concurrency(), visit).await
    }

    async fn visit_loaded(&self, loads: Vec<Load>, concurrency: usize, visit: Visit<'_>) -> Result<()> {
        let mut loads = stream::iter(loads).map(spawn).buffer_unordered(concurrency).boxed();
        while let Some(block) = loads.next().await {
            visit(&*block??)?;
            // Evicts now, where it would otherwise wait for many more entries.
            self.blocks.run_pending_tasks().await;
        }
        Ok(())
    }

    pub(crate) async fn turn_to_decode(&self, table: &Table, budget: &Budget) -> Option<SemaphorePermit<'_>> {
        let affordable = budget.limits().memory_bytes / MEMORY_PER_DECODER;
        self.decoders
            .get_or_init(|| Semaphore::new(affordable.clamp(1, table.location().concurrency())))
            .acquire()
            .await
            .ok()
    }

    pub(crate) async fn get(&self, key: &Key) -> Option<Arc<Block>> {
        self.blocks.get(key).await
    }

    pub(crate) async fn keep(&self, key: Key, block: Block) -> Arc<Block> {
        self.blocks.get_with(key, async { Arc::new(block) }).await
    }

    /// Loads a block, or waits for the query that is already loading it.
    pub(crate) async fn get_or_load<F: Future<Output = Result<Block>>>(
        &self,
        key: Key,
        load: impl Fn() -> F,
    ) -> Result<Arc<Block>> {
        let is_ours = AtomicBool::new(false);
        loop {
            let load = async {
                is_ours.store(true, Relaxed);
                load().await.map(Arc::new)
            };
            match self.blocks.try_get_with_by_ref(&key, load).await.map_err(Arc::unwrap_or_clone) {
                // The other query ran out of its budget, which says nothing about ours.
                Err(error) if is_of_budget(&error) && !is_ours.load(Relaxed) => {}
                outcome => return outcome,
            }
        }
    }
}

/// The work of making a block, not yet begun.
struct Load(BoxFuture<'static, Result<Arc<Block>>>);

fn spawn(load: Load) -> AbortOnDropHandle<Result<Arc<Block>>> {
    AbortOnDropHandle::new(tokio::spawn(load.0))
}

fn is_of_budget(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Timeout | ErrorKind::TooLarge | ErrorKind::Crowded)
}
