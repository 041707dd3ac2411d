//! Keeps decoded runs for each version of each file, in bounded memory.
//!
//! No entry depends on a query's range or on the clock. Late rows and compactions come as new
//! files, so they show in the next answer, and the entries of replaced files age out.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use moka::policy::EvictionPolicy;
use parquet::arrow::arrow_reader::RowSelection;
use tokio::sync::Semaphore;

use super::decode::{Block, decode};
use super::fetch::fetch;
use super::interner::Interner;
use super::prune::candidate_rows;
use super::steps::StepRun;
use super::{Run, Selection, Series};
use crate::error::{Error, Result};
use crate::store::{Counted, File, Part, Segment, Table};
use crate::time::TimeRange;

#[derive(Debug)]
pub struct SeriesCache {
    blocks: moka::future::Cache<Key, Arc<Block>>,
    interner: Interner,
    /// Bounds the buffers of all queries together.
    decoders: OnceLock<Semaphore>,
    /// The most that one query may hold, cached or not.
    query_bytes: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    file: File,
    first_group: usize,
    selection: Selection,
}

impl Key {
    fn new(segment: &Segment, part: &Part, selection: &Selection) -> Self {
        Self { file: segment.file.clone(), first_group: part.groups.start, selection: selection.clone() }
    }
}

impl SeriesCache {
    pub fn new(cache_bytes: usize, query_bytes: usize) -> Arc<Self> {
        let weigh = |_: &Key, block: &Arc<Block>| {
            let runs = block.runs.iter().map(|run| run.heap_bytes());
            let runs: usize = runs.chain(block.steps.iter().map(|run| run.heap_bytes())).sum();
            u32::try_from(512 + runs + block.series_bytes).unwrap_or(u32::MAX)
        };
        // The default policy would refuse a new segment in favour of the often-read files that it replaced.
        let blocks = moka::future::Cache::builder()
            .max_capacity(cache_bytes as u64)
            .weigher(weigh)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Arc::new(Self { blocks, interner: Interner::default(), decoders: OnceLock::new(), query_bytes })
    }

    /// The selected runs that overlap `range` and whose series `keep` accepts, in no order.
    pub fn runs<'a>(
        self: &'a Arc<Self>,
        table: &'a Table,
        range: TimeRange,
        selection: &'a Selection,
        keep: &'a (dyn Fn(&Series) -> bool + Sync),
    ) -> BoxFuture<'a, Result<Vec<Arc<Run>>>> {
        // Holding the series keeps its address from being reused.
        let mut verdicts: foldhash::HashMap<usize, (Arc<Series>, bool)> = foldhash::HashMap::default();
        let mut keep = move |series: &Arc<Series>| {
            verdicts.entry(Arc::as_ptr(series).addr()).or_insert_with(|| (Arc::clone(series), keep(series))).1
        };
        Box::pin(async move {
            let mut runs = Vec::new();
            let mut take = |block: &Block| {
                let wanted = block.runs.iter().filter(|run| range.overlaps(run.first, run.last) && keep(&run.series));
                wanted.inspect(|run| runs.push(Arc::clone(run))).map(|run| run.heap_bytes()).sum()
            };
            self.take_blocks(table, range, selection, &mut take).await?;
            Ok(runs)
        })
    }

    /// The runs of these jobs' scheduler steps that have any in `range`, in no order. `None` means any job.
    pub(super) async fn steps(
        self: &Arc<Self>,
        table: &Table,
        range: TimeRange,
        jobs: Option<BTreeSet<String>>,
    ) -> Result<Vec<Arc<StepRun>>> {
        let mut runs = Vec::new();
        let mut take = |block: &Block| {
            let wanted = block.steps.iter().filter(|run| !run.within(range).is_empty());
            wanted.inspect(|run| runs.push(Arc::clone(run))).map(|run| run.heap_bytes()).sum()
        };
        self.take_blocks(table, range, &Selection::of_steps(jobs), &mut take).await?;
        Ok(runs)
    }

    /// Shows each block that overlaps `range` to `take`, which returns the bytes that it keeps of it.
    async fn take_blocks(
        self: &Arc<Self>,
        table: &Table,
        range: TimeRange,
        selection: &Selection,
        take: &mut (dyn FnMut(&Block) -> usize + Send),
    ) -> Result<()> {
        let mut bytes = 0;
        let mut take = |block: &Block| {
            bytes += take(block);
            if bytes > self.query_bytes { Err(Error::out_of_memory(self.query_bytes)) } else { Ok(()) }
        };
        if let Some(server) = table.location().server() {
            return fetch(server, table, range, selection, &self.interner, take).await;
        }
        let concurrency = table.location().concurrency();
        let segments: Vec<Arc<Segment>> = table.overlapping(range).cloned().collect();
        table.usage.add(Counted::Segments, segments.len() as u64);
        let mut divided = stream::iter(segments)
            .map(|segment| async move { Ok::<_, Error>((table.parts(&segment).await?.to_vec(), segment)) })
            .buffered(concurrency);
        let mut missing = Vec::new();
        while let Some((parts, segment)) = divided.try_next().await? {
            for part in parts.into_iter().filter(|part| range.overlaps(part.times.0, part.times.1)) {
                if let Some(block) = self.blocks.get(&Key::new(&segment, &part, selection)).await {
                    table.usage.add(Counted::CacheHits, 1);
                    take(&block)?;
                } else {
                    missing.push((Arc::clone(&segment), part));
                }
            }
        }
        table.usage.add(Counted::CacheMisses, missing.len() as u64);
        let mut loads = stream::iter(missing)
            .map(|(segment, part)| {
                let (cache, table, selection) = (Arc::clone(self), table.clone(), selection.clone());
                SpawnedTask::spawn(async move { cache.load(&table, &segment, &part, &selection).await })
            })
            .buffer_unordered(concurrency);
        while let Some(block) = loads.next().await {
            take(&*block??)?;
            // Evicts now, where it would otherwise wait for many more entries.
            self.blocks.run_pending_tasks().await;
        }
        Ok(())
    }

    /// Decodes a block, or waits for the query that is already decoding it.
    async fn load(&self, table: &Table, segment: &Segment, part: &Part, selection: &Selection) -> Result<Arc<Block>> {
        let load = async {
            let footer = table.footer(&segment.file).await?;
            let read = async |rows, selection: &Selection| {
                let _turn =
                    self.decoders.get_or_init(|| Semaphore::new(table.location().concurrency())).acquire().await;
                decode(table.reader(&segment.file), &footer, rows, selection, &self.interner).await.map(Arc::new)
            };
            let count = |rows: &[(usize, RowSelection)]| rows.iter().map(|(_, rows)| rows.row_count()).sum::<usize>();
            let rows = candidate_rows(&footer, part.groups.clone(), selection);
            // Where families share their pages, each panel would decode much the same rows. One does it for all.
            for wider in selection.neighbourhoods() {
                let wider_rows = candidate_rows(&footer, part.groups.clone(), &wider);
                if count(&rows) * 9 > count(&wider_rows) * 4 {
                    let shared = self.blocks.try_get_with(Key::new(segment, part, &wider), read(wider_rows, &wider));
                    let shared = shared.await.map_err(Arc::unwrap_or_clone)?;
                    let runs = shared.runs.iter().filter(|run| selection.wants_name(&run.series)).cloned().collect();
                    return Ok(Arc::new(Block { runs, ..Block::default() }));
                }
            }
            read(rows, selection).await
        };
        self.blocks.try_get_with(Key::new(segment, part, selection), load).await.map_err(Arc::unwrap_or_clone)
    }
}
