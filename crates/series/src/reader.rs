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
use finelog_store::{Snapshot, Span, Table, TableKind};
use finelog_vllm::catalogue;
use futures::FutureExt;

use crate::block::{Block, Visit};
use crate::cache::SeriesCache;
use crate::log::derived::{self, SAME_STEP_MS};
use crate::requests::RequestChunk;
use crate::scope::{Content, Scope};
use crate::server;
use crate::steps::StepChunk;
use crate::tenancy::Tenancy;

/// About what a query keeps for each series beside its identity and its samples: its producer, its tally and its ending.
const WORKING_BYTES_PER_SERIES: usize = 1024;

/// To find the times of vLLM's rows in a table with more rows than this, only the names of its known metrics are read.
const MOST_ROWS_TO_SEARCH: u64 = 20_000_000;

#[derive(Debug, Clone)]
pub struct StoreReader {
    snapshot: Snapshot,
    pub(crate) cache: Arc<SeriesCache>,
    /// If it is set, only these nodes' series are read, and only of these times.
    tenancy: Option<Arc<Tenancy>>,
}

#[async_trait]
impl SeriesReader for StoreReader {
    async fn select(&self, selector: &Selector, budget: &Budget) -> Result<Selected> {
        let (chunks, memory) = self.chunks(selector, &self.scope(selector), budget).await?;
        let mut selected = Selected::from_chunks(chunks, selector.range, memory);
        if let Some(tenancy) = &self.tenancy {
            selected.series.retain_mut(|stored| {
                stored.retain(&tenancy.times(&stored.series, selector.range));
                !stored.is_empty()
            });
        }
        Ok(selected)
    }

    async fn list(&self, selector: &Selector, budget: &Budget) -> Result<Vec<Sighting>> {
        let (chunks, _memory) = self.chunks(selector, &self.scope(selector).without_samples(), budget).await?;
        Ok(chunks.iter().map(|chunk| Sighting::from(&**chunk)).collect())
    }
}

impl StoreReader {
    pub fn new(snapshot: Snapshot, cache: Arc<SeriesCache>) -> Self {
        Self { snapshot, cache, tenancy: None }
    }

    /// A reader of the table `name`, in place of those that hold vLLM's rows.
    pub fn of_table(&self, name: &str, tenancy: Option<Tenancy>) -> Self {
        Self { snapshot: self.snapshot.choosing(name), cache: Arc::clone(&self.cache), tenancy: tenancy.map(Arc::new) }
    }

    /// Whether it leaves out samples that SQL over its table would read.
    pub fn has_tenancy(&self) -> bool {
        self.tenancy.is_some()
    }

    fn scope(&self, selector: &Selector) -> Scope {
        Scope { nodes: self.tenancy.as_ref().map(|tenancy| Arc::new(tenancy.nodes())), ..Scope::of(selector) }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The chunks of these jobs' scheduler steps that have any in `range`, in no order, and what pays for them.
    ///
    /// `None` means any job. A step that is both stored and in the log comes once.
    pub async fn steps(
        &self,
        jobs: Option<BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<(Vec<Arc<StepChunk>>, Reservation)> {
        let (mut kept, mut memory) = (Vec::new(), budget.reservation());
        let logged = self.logged_steps(jobs.as_ref(), range, budget, &mut memory).boxed().await?;
        let near = if logged.is_empty() { range } else { range.widened(SAME_STEP_MS, SAME_STEP_MS) };
        let mut keep = |block: &Block| {
            let start = kept.len();
            kept.extend(block.steps.iter().filter(|chunk| !chunk.within(near).is_empty()).cloned());
            memory.claim(&block.memory, kept[start..].iter().map(|chunk| chunk.heap_bytes()).sum())
        };
        self.visit_blocks(None, near, &Scope::of_events(Content::Steps, jobs), budget, &mut keep).await?;
        let mut others = derived::unstored(logged, &kept, range, &mut memory)?;
        kept.retain(|chunk| !chunk.within(range).is_empty());
        kept.append(&mut others);
        Ok((kept, memory))
    }

    /// When these jobs' engines logged steps, in no order. It holds no steps.
    pub async fn list_steps(&self, jobs: Option<BTreeSet<String>>, budget: &Budget) -> Result<Vec<Sighting>> {
        let seen = |chunk: &StepChunk| {
            let steps = chunk.within(TimeRange::ALL);
            Some(Sighting { series: Arc::clone(&chunk.series), first: steps.first()?.time, last: steps.last()?.time })
        };
        let mut memory = budget.reservation();
        let logged = self.logged_steps(jobs.as_ref(), TimeRange::ALL, budget, &mut memory).boxed().await?;
        let mut sightings: Vec<Sighting> = logged.into_iter().filter_map(|chunk| seen(&chunk)).collect();
        let mut note = |block: &Block| {
            sightings.extend(block.steps.iter().filter_map(|chunk| seen(chunk)));
            Ok(())
        };
        self.visit_blocks(None, TimeRange::ALL, &Scope::of_events(Content::Steps, jobs), budget, &mut note).await?;
        Ok(sightings)
    }

    /// Like [`Self::steps`], for requests.
    pub async fn requests(
        &self,
        jobs: Option<BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<(Vec<Arc<RequestChunk>>, Reservation)> {
        let (mut kept, mut memory) = (Vec::new(), budget.reservation());
        let mut keep = |block: &Block| {
            let start = kept.len();
            kept.extend(block.requests.iter().filter(|chunk| !chunk.columns.within(range).is_empty()).cloned());
            memory.claim(&block.memory, kept[start..].iter().map(|chunk| chunk.heap_bytes()).sum())
        };
        self.visit_blocks(None, range, &Scope::of_events(Content::Requests, jobs), budget, &mut keep).await?;
        Ok((kept, memory))
    }

    /// When these jobs' requests ended in `range`, in no order. It holds no requests.
    pub async fn list_requests(
        &self,
        jobs: Option<BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<Vec<Sighting>> {
        let mut sightings = Vec::new();
        let mut note = |block: &Block| {
            for chunk in &block.requests {
                let times = &chunk.columns.times()[chunk.columns.within(range)];
                let seen = times.first().zip(times.last());
                sightings.extend(seen.map(|(&first, &last)| Sighting {
                    series: Arc::clone(&chunk.series),
                    first,
                    last,
                }));
            }
            Ok(())
        };
        self.visit_blocks(None, range, &Scope::of_events(Content::Requests, jobs), budget, &mut note).await?;
        Ok(sightings)
    }

    /// The times of vLLM's samples and events in a table that other programs write to.
    pub async fn span_of_vllm_rows(&self, table: &Table, budget: &Budget) -> Result<Span> {
        let known_names = || catalogue::metrics().map(|metric| metric.name.to_owned()).collect();
        let names = (table.rows().await? > MOST_ROWS_TO_SEARCH).then(known_names);
        let scope = Scope::of(&Selector::new(names, Vec::new(), TimeRange::ALL)).of_vllm_only();
        let (mut span, mut is_exact) = (Span::default(), true);
        let mut add_ends = |block: &Block| {
            for chunk in &block.chunks {
                is_exact &= span.add((chunk.first, chunk.last));
            }
            Ok(())
        };
        self.visit_table(table, TimeRange::ALL, &scope.clone().without_samples(), budget, &mut add_ends).await?;
        let mut add_all = |block: &Block| {
            let steps = block.steps.iter().flat_map(|chunk| chunk.within(TimeRange::ALL)).map(|step| step.time);
            let selected = Selected::from_chunks(block.chunks.clone(), TimeRange::ALL, budget.reservation());
            let samples = selected.series.iter().flat_map(|series| series.cursor()).map(|(time, _)| time);
            let requests = block.requests.iter().flat_map(|chunk| chunk.columns.times()).copied();
            for time in steps.chain(requests).chain(samples) {
                span.add((time, time));
            }
            Ok(())
        };
        for content in [Content::Steps, Content::Requests] {
            self.visit_table(table, TimeRange::ALL, &Scope::of_events(content, None), budget, &mut add_all).await?;
        }
        // An absurd time at one end of a series hides where its plausible times end.
        if !is_exact {
            self.visit_table(table, TimeRange::ALL, &scope, budget, &mut add_all).await?;
        }
        Ok(span)
    }

    /// The chunks in `scope` that overlap the selector's range and match it, and what pays for them.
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
                    let is_wanted = selector.matches(series);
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
        if let Some(name) = table {
            return self.visit_table(&self.snapshot.table(name, budget).await?, range, scope, budget, visit).await;
        }
        let tables = self.snapshot.vllm_tables(budget).await?;
        if let Some(main) = &tables.main {
            self.visit_table(main, range, scope, budget, visit).await?;
        }
        for table in &tables.additional {
            self.visit_table(table, range, &scope.of_vllm_only(), budget, visit).await?;
        }
        Ok(())
    }

    async fn visit_table(
        &self,
        table: &Table,
        range: TimeRange,
        scope: &Scope,
        budget: &Budget,
        visit: Visit<'_>,
    ) -> Result<()> {
        if table.descriptor.kind != TableKind::Telemetry {
            return Err(Error::invalid(format!("the table {} holds no metrics: read it with SQL", table.name)));
        }
        match table.location().server() {
            Some(client) => {
                server::visit_blocks(client, table, range, scope, &self.cache.interner, budget, visit).await
            }
            None => self.cache.visit_blocks(table, range, scope, budget, visit).await,
        }
    }
}
