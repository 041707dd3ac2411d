//! The read interface over a snapshot of a store, whose samples are in files or on a Finelog server.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use finelog_model::budget::{Budget, Reservation};
use finelog_model::chunk::Chunk;
use finelog_model::error::{Error, Result};
use finelog_model::read::{Selected, Selector, SeriesReader, Sighting};
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_store::{Snapshot, TableKind};

use crate::block::{Block, Visit};
use crate::cache::SeriesCache;
use crate::scope::Scope;
use crate::server;
use crate::steps::StepChunk;

/// About what a query keeps for each series beside its identity and its samples: its producer, its tally and its ending.
const WORKING_BYTES_PER_SERIES: usize = 1024;

#[derive(Debug, Clone)]
pub struct StoreReader {
    snapshot: Snapshot,
    cache: Arc<SeriesCache>,
}

#[async_trait]
impl SeriesReader for StoreReader {
    async fn select(&self, selector: &Selector, budget: &Budget) -> Result<Selected> {
        let (chunks, memory) = self.chunks(selector, &Scope::of(selector), budget).await?;
        Ok(Selected::from_chunks(chunks, selector.range, memory))
    }

    async fn list(&self, selector: &Selector, budget: &Budget) -> Result<Vec<Sighting>> {
        let (chunks, _memory) = self.chunks(selector, &Scope::of(selector).without_samples(), budget).await?;
        Ok(chunks.iter().map(|chunk| Sighting::from(&**chunk)).collect())
    }
}

impl StoreReader {
    pub fn new(snapshot: Snapshot, cache: Arc<SeriesCache>) -> Self {
        Self { snapshot, cache }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The chunks of these jobs' scheduler steps that have any in `range`, in no order, and what pays for them.
    ///
    /// `None` means any job.
    pub async fn steps(
        &self,
        jobs: Option<BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<(Vec<Arc<StepChunk>>, Reservation)> {
        let (mut kept, mut memory) = (Vec::new(), budget.reservation());
        let mut keep = |block: &Block| {
            let start = kept.len();
            kept.extend(block.steps.iter().filter(|chunk| !chunk.within(range).is_empty()).cloned());
            memory.claim(&block.memory, kept[start..].iter().map(|chunk| chunk.heap_bytes()).sum())
        };
        self.visit_blocks(None, range, &Scope::of_steps(jobs), budget, &mut keep).await?;
        Ok((kept, memory))
    }

    /// The chunks in `scope` that overlap the selector's range and pass its filters, and what pays for them.
    async fn chunks(
        &self,
        selector: &Selector,
        scope: &Scope,
        budget: &Budget,
    ) -> Result<(Vec<Arc<Chunk>>, Reservation)> {
        // A series is in many blocks, and is tested once. The weak pointer keeps its address from being used for another.
        let mut verdicts: foldhash::HashMap<usize, (Weak<Series>, bool)> = foldhash::HashMap::default();
        let (mut kept, mut memory) = (Vec::new(), budget.reservation());
        let mut keep = |block: &Block| {
            let (start, mut series_bytes) = (kept.len(), 0);
            for chunk in block.chunks.iter().filter(|chunk| selector.range.overlaps(chunk.first, chunk.last)) {
                let series = &chunk.series;
                let (_, is_wanted) = verdicts.entry(Arc::as_ptr(series).addr()).or_insert_with(|| {
                    let is_wanted = series.matches(&selector.filters);
                    series_bytes += if is_wanted { series.heap_bytes() + WORKING_BYTES_PER_SERIES } else { 0 };
                    (Arc::downgrade(series), is_wanted)
                });
                if *is_wanted {
                    kept.push(Arc::clone(chunk));
                }
            }
            memory.grow(series_bytes)?;
            let bytes = match &kept[start..] {
                all if all.len() == block.chunks.len() => block.memory.size(),
                some => some.iter().map(|chunk| chunk.heap_bytes()).sum(),
            };
            memory.claim(&block.memory, bytes)
        };
        self.visit_blocks(selector.table.as_deref(), selector.range, scope, budget, &mut keep).await?;
        Ok((kept, memory))
    }

    async fn visit_blocks(
        &self,
        table: Option<&str>,
        range: TimeRange,
        scope: &Scope,
        budget: &Budget,
        visit: Visit<'_>,
    ) -> Result<()> {
        let table = match table {
            Some(name) => self.snapshot.table(name, budget).await?,
            None => self.snapshot.telemetry(budget).await?,
        };
        if table.descriptor.kind != TableKind::Telemetry {
            return Err(Error::invalid(format!("the table {} holds no metrics: read it with SQL", table.name)));
        }
        match table.location().server() {
            Some(client) => {
                server::visit_blocks(client, &table, range, scope, &self.cache.interner, budget, visit).await
            }
            None => self.cache.visit_blocks(&table, range, scope, budget, visit).await,
        }
    }
}
