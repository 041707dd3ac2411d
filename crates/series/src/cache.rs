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
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::block::{Block, Visit};
use crate::decode::{Decoder, Decoding};
use crate::interner::Interner;
use crate::log::{Log, parsed};
use crate::prune::{Candidates, candidate_rows};
use crate::scope::Scope;

/// Decoding a part takes up to 32 MiB, and all decoders together should leave three quarters of the memory free.
const MEMORY_PER_DECODER: usize = 128 << 20;

#[derive(Debug)]
pub struct SeriesCache {
    blocks: moka::future::Cache<Key, Arc<Block>>,
    pub(crate) interner: Interner,
    pub(crate) decoding: Decoding,
    /// Bounds how many parts are decoded at once, by all queries together.
    decoders: OnceLock<Semaphore>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    file: File,
    first_group: usize,
    scope: Scope,
}

impl Key {
    fn new(segment: &Segment, part: &Part, scope: &Scope) -> Self {
        Self { file: segment.file.clone(), first_group: part.groups.start, scope: scope.clone() }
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
        Arc::new(Self { blocks, interner: Interner::default(), decoding, decoders: OnceLock::new() })
    }

    /// Shows `visit` the block of each part that overlaps `range`, in no order, decoding those that are not cached.
    pub(crate) async fn visit_blocks(
        self: &Arc<Self>,
        table: &Table,
        range: TimeRange,
        scope: &Scope,
        budget: &Budget,
        visit: Visit<'_>,
    ) -> Result<()> {
        let (concurrency, usage) = (table.location().concurrency(), budget.usage());
        let segments: Vec<Arc<Segment>> = table.overlapping(range).cloned().collect();
        usage.add(Counted::Segments, segments.len() as u64);
        let mut divided = stream::iter(segments)
            .map(|segment| async move { Ok::<_, Error>((table.parts(&segment, budget).await?.to_vec(), segment)) })
            .buffered(concurrency);
        let mut missing = Vec::new();
        while let Some((parts, segment)) = divided.try_next().await? {
            budget.checkpoint().await?;
            for part in parts.into_iter().filter(|part| range.overlaps(part.times.0, part.times.1)) {
                if let Some(block) = self.blocks.get(&Key::new(&segment, &part, scope)).await {
                    usage.add(Counted::CacheHits, 1);
                    visit(&block)?;
                } else {
                    missing.push((Arc::clone(&segment), part));
                }
            }
        }
        usage.add(Counted::CacheMisses, missing.len() as u64);
        let loads = missing.into_iter().map(|(segment, part)| {
            let (cache, table, scope, budget) = (Arc::clone(self), table.clone(), scope.clone(), budget.clone());
            async move { cache.load(&table, &segment, &part, &scope, &budget).await }.boxed()
        });
        self.visit_loaded(loads.map(Load).collect(), concurrency, visit).await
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
        let key = |segment: &Segment| Key { file: segment.file.clone(), first_group: 0, scope: scope.clone() };
        let (table, mut missing) = (log.table(), Vec::new());
        for segment in table.overlapping(range).cloned().collect::<Vec<_>>() {
            match self.blocks.get(&key(&segment)).await {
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

    async fn load(
        &self,
        table: &Table,
        segment: &Segment,
        part: &Part,
        scope: &Scope,
        budget: &Budget,
    ) -> Result<Arc<Block>> {
        let load = || async {
            let footer = table.footer(&segment.file, budget).await?;
            let candidates = |scope: &Scope| candidate_rows(&footer, part.groups.clone(), &table.descriptor, scope);
            let decoder = |scope| Decoder {
                reader: table.reader(&segment.file, budget),
                footer: &footer,
                scope,
                interner: &self.interner,
                decoding: self.decoding,
                budget,
            };
            let decode = async |scope: &Scope, rows: &[Candidates]| {
                // A dashboard's variables read every job, just before its panels read one.
                if let Some(all) = scope.of_all_jobs()
                    && let Some(block) = self.blocks.get(&Key::new(segment, part, &all)).await
                {
                    return Ok(block.part(|series| scope.wants_labels(series)));
                }
                self.decode(decoder(scope.clone()), rows, table).await
            };
            let count = |groups: &[Candidates]| groups.iter().map(|group| group.rows.row_count()).sum::<usize>();
            let rows = candidates(scope);
            // Where families share their pages, each panel would decode much the same rows. One does it for all.
            for wider in scope.neighbourhoods() {
                let wider_rows = candidates(&wider);
                if count(&rows) * 9 > count(&wider_rows) * 4 {
                    let shared =
                        self.get_or_load(Key::new(segment, part, &wider), || decode(&wider, &wider_rows)).await?;
                    return Ok(shared.part(|series| scope.wants_name(series)));
                }
            }
            decode(scope, &rows).await
        };
        self.get_or_load(Key::new(segment, part, scope), load).await
    }

    async fn decode(&self, decoder: Decoder<'_>, rows: &[Candidates], table: &Table) -> Result<Block> {
        let affordable = decoder.budget.limits().memory_bytes / MEMORY_PER_DECODER;
        let decoders =
            self.decoders.get_or_init(|| Semaphore::new(affordable.clamp(1, table.location().concurrency())));
        let _turn = decoders.acquire().await;
        let block = decoder.decode(rows).await?;
        decoder.budget.usage().add(Counted::SeriesDecoded, block.chunks.len() as u64);
        Ok(block)
    }

    /// Loads a block, or waits for the query that is already loading it.
    async fn get_or_load<F: Future<Output = Result<Block>>>(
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
