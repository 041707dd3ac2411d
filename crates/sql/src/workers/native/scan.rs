//! The first stage: reads a worker's share of the files, and packs their chunks for the shuffle.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use finelog_model::budget::{Budget, Counted};
use finelog_model::chunk::Chunk;
use finelog_model::error::Result;
use finelog_model::read::{Selected, SeriesReader};
use finelog_series::{StoreReader, packed};
use finelog_store::Share;
use futures::stream::{self, BoxStream, StreamExt};

use super::job::{Host, Job};
use super::rows;
use super::shares::stable_hash;

/// What a scan reports to its caller, each with its name among a plan's metrics. A SQL scan reports the first too.
pub const COUNTED: [(Counted, &str); 4] = [
    (Counted::BytesRead, "bytes_scanned"),
    (Counted::SeriesDecoded, "series_decoded"),
    (Counted::CacheHits, "series_cache_hits"),
    (Counted::CacheMisses, "series_cache_misses"),
];

/// Keys are hashed into *slots*, and slots into tasks. So many spread evenly, and still let small series share a row.
const SLOTS_PER_TASK: u64 = 32;

/// A row ends with the chunk that takes it past this size.
const ROW_BYTES: usize = 256 << 10;

/// The rows of one of `tasks` scans. Each is packed only when the shuffle asks for it.
pub async fn run(
    job: &Job,
    share: &Share,
    tasks: usize,
    host: &Host,
    metrics: &ExecutionPlanMetricsSet,
    budget: &Budget,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let reader = StoreReader::new(share.snapshot(&host.store)?, Arc::clone(&host.cache));
    let Selected { series, memory } = reader.select(&job.fold.selector(), budget).await?;
    for (what, name) in COUNTED {
        MetricBuilder::new(metrics).counter(name, 0).add(budget.usage().get(what) as usize);
    }
    let mut slots: BTreeMap<u64, Vec<Arc<Chunk>>> = BTreeMap::new();
    for stored in series {
        budget.checkpoint().await?;
        let slot =
            stable_hash(job.fold.key(&stored.series).iter().map(String::as_str)) % (SLOTS_PER_TASK * tasks as u64);
        slots.entry(slot).or_default().extend(stored.slices().into_iter().map(|(chunk, _)| Arc::clone(chunk)));
    }
    let pieces = slots.into_iter().flat_map(|(slot, chunks)| cut(chunks).map(move |piece| (slot, piece)));
    let budget = budget.clone();
    let pack = move |(slot, piece): (u64, Vec<Arc<Chunk>>)| {
        let _pays_for_the_chunks = &memory;
        budget.check()?;
        rows::one(slot, &packed::pack(&piece))
    };
    Ok(stream::iter(pieces.map(pack)).boxed())
}

/// `chunks` in pieces of about [`ROW_BYTES`].
fn cut(mut chunks: Vec<Arc<Chunk>>) -> impl Iterator<Item = Vec<Arc<Chunk>>> {
    std::iter::from_fn(move || {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        while bytes < ROW_BYTES
            && let Some(chunk) = chunks.pop()
        {
            bytes += chunk.heap_bytes();
            piece.push(chunk);
        }
        (!piece.is_empty()).then_some(piece)
    })
}
