//! Makes the blocks of a bunch of small files.
//!
//! To open a small file costs more than to decode it. So each is decoded once, whole, and all the bunch's samples are kept
//! *packed*. The block of any scope is then cut from those bytes.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use bytes::{Buf, Bytes};
use finelog_model::budget::{Counted, Reservation};
use finelog_model::chunk::{Chunk, Samples};
use finelog_model::error::{Error, Result};
use finelog_model::series::Series;
use finelog_store::Segment;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::block::Block;
use crate::bunch::{Bunch, MAX_FILES};
use crate::cache::Key;
use crate::load::Loader;
use crate::packed;
use crate::prune::candidate_rows;
use crate::scope::{Content, Scope};

/// The kind of a packed bunch's entry in the disk cache.
const PACKED: &str = "bunch";

/// How many files of one bunch are read at a time, unless they have more rows together than this.
const CONCURRENT_FILES: i64 = 8;
const CONCURRENT_ROWS: i64 = 16_384;

/// A bunch with more series than this is not packed: to parse them all costs more than to open its files for each scope.
const MAX_SERIES: usize = 8192;

/// A packed bunch begins with a bit for each of its files, which is set if the file may hold steps or requests. One that
/// could not be packed has no bytes.
type Files = u64;
const _: () = assert!(MAX_FILES <= Files::BITS as usize);

impl Loader {
    /// Unless `may_pack`, a bunch that is not packed yet is read only as far as `scope` needs.
    pub async fn bunch(&self, bunch: &Arc<Bunch>, scope: &Scope, may_pack: bool) -> Result<Arc<Block>> {
        let load = || async {
            let whole = scope.whole();
            let packed = if may_pack {
                Some(self.cache.get_or_load(Key::of_packed(bunch, scope), || self.pack(bunch, &whole)).await?)
            } else {
                self.known_packed(bunch, scope).await
            };
            match self.cut(packed.as_deref(), scope)? {
                Ok(block) => Ok(block),
                Err(files) => {
                    let decode = self.decode_files(bunch, files, scope).boxed();
                    self.through_disk(|| bunch.version().into(), scope, decode).await
                }
            }
        };
        self.cache.get_or_load(Key::of_bunch(bunch, scope), load).await
    }

    /// The block, if it can be made without opening a file.
    pub async fn known_bunch(&self, bunch: &Arc<Bunch>, scope: &Scope) -> Result<Option<Arc<Block>>> {
        let block = match self.cut(self.known_packed(bunch, scope).await.as_deref(), scope)? {
            Ok(block) => Some(block),
            Err(_) => self.saved(|| bunch.version().into(), scope).await?,
        };
        Ok(match block {
            Some(block) => Some(self.cache.keep(Key::of_bunch(bunch, scope), block).await),
            None => None,
        })
    }

    /// The block of `scope` from a packed bunch, or else the files that must be read for it.
    fn cut(&self, packed: Option<&Block>, scope: &Scope) -> Result<Result<Block, Files>> {
        let mut bytes = packed.map_or(&[][..], |block| &block.packed);
        let Ok(event_files) = bytes.try_get_u64_le() else { return Ok(Err(Files::MAX)) };
        Ok(match (scope.content.event_row(), event_files) {
            (None, _) => {
                Ok(self.unpack(bytes, scope)?.ok_or_else(|| Error::internal("a packed bunch cannot be read"))?)
            }
            (Some(_), 0) => Ok(Block::default()),
            (Some(_), files) => Err(files),
        })
    }

    async fn known_packed(&self, bunch: &Arc<Bunch>, scope: &Scope) -> Option<Arc<Block>> {
        let key = Key::of_packed(bunch, scope);
        match self.cache.get(&key).await {
            Some(block) => Some(block),
            None => Some(self.cache.keep(key, self.saved_packed(bunch, &scope.whole()).await?).await),
        }
    }

    async fn saved_packed(&self, bunch: &Bunch, whole: &Scope) -> Option<Block> {
        let bytes = self.table.store().disk_cache()?.get(PACKED, &self.disk_key(bunch.version(), whole)).await?;
        self.budget.usage().add(Counted::DiskHits, 1);
        Some(Block::of_packed(bytes))
    }

    async fn pack(&self, bunch: &Bunch, whole: &Scope) -> Result<Block> {
        if let Some(block) = self.saved_packed(bunch, whole).await {
            return Ok(block);
        }
        let _turn = self.cache.turn_to_decode(&self.table, &self.budget).await;
        let (mut joined, mut event_files) = (Joined::new(self.budget.reservation()), Files::default());
        let mut decoded = self.decoded(bunch, Files::MAX, whole).enumerate();
        while joined.series.len() <= MAX_SERIES
            && let Some((nth, outcome)) = decoded.next().await
        {
            let (block, may_have_events) = outcome?;
            joined.add(&block.chunks)?;
            event_files |= Files::from(may_have_events) << nth;
        }
        drop(decoded);
        let bytes = match joined.series.len() {
            ..=MAX_SERIES => [&event_files.to_le_bytes(), &packed::pack(&joined.take_chunks())[..]].concat(),
            _ => Vec::new(),
        };
        if let Some(disk) = self.table.store().disk_cache() {
            disk.put(PACKED, &self.disk_key(bunch.version(), whole), bytes.clone()).await;
        }
        Ok(Block::of_packed(Bytes::from(bytes)))
    }

    async fn decode_files(&self, bunch: &Bunch, files: Files, scope: &Scope) -> Result<Block> {
        let _turn = self.cache.turn_to_decode(&self.table, &self.budget).await;
        let (mut joined, mut memory) = (Joined::new(self.budget.reservation()), self.budget.reservation());
        let (mut decoded, mut all) = (self.decoded(bunch, files, scope), Block::default());
        while let Some((block, _)) = decoded.try_next().await? {
            all.series_bytes += block.series_bytes;
            if scope.content == Content::Samples {
                joined.add(&block.chunks)?;
            } else {
                memory.grow(block.memory.size() + block.series_bytes)?;
                all.chunks.extend(block.chunks);
                all.steps.extend(block.steps);
                all.requests.extend(block.requests);
            }
        }
        all.chunks.extend(joined.take_chunks());
        Ok(match scope.content.event_row() {
            Some(_) => Block::of_events(all.steps, all.requests),
            None => Block { series_bytes: all.series_bytes, ..Block::of_samples(all.chunks) },
        })
    }

    /// A block for each of the `files` in turn, and whether that file may hold events.
    fn decoded<'a>(&'a self, bunch: &'a Bunch, files: Files, scope: &'a Scope) -> BoxStream<'a, Result<(Block, bool)>> {
        let segments = bunch.segments.iter().enumerate().filter(|(nth, _)| files >> nth & 1 == 1);
        let most_rows = bunch.segments.iter().map(|segment| segment.rows).fold(1, i64::max);
        let decodes = segments.map(|(_, segment)| self.decode_file(segment, scope).boxed()).collect_vec();
        stream::iter(decodes).buffered((CONCURRENT_ROWS / most_rows).clamp(1, CONCURRENT_FILES) as usize).boxed()
    }

    async fn decode_file(&self, segment: &Segment, scope: &Scope) -> Result<(Block, bool)> {
        static EVENTS: LazyLock<[Scope; 2]> =
            LazyLock::new(|| [Content::Steps, Content::Requests].map(|own| Scope::of_events(own, None)));
        let footer = self.table.take_footer(&segment.file, &self.budget).await?;
        footer.telemetry_schema()?;
        let rows = |scope| candidate_rows(&footer, 0..footer.metadata.num_row_groups(), &self.table.descriptor, scope);
        let block = self.decoder(segment, &footer, scope).decode(&rows(scope)).await?;
        self.budget.usage().add(Counted::SeriesDecoded, block.chunks.len() as u64);
        Ok((block, EVENTS.iter().any(|scope| !rows(scope).is_empty())))
    }
}

/// The samples of each series of some files, in the order in which the series first come.
struct Joined {
    places: foldhash::HashMap<ByIdentity, usize>,
    series: Vec<(Arc<Series>, Samples)>,
    memory: Reservation,
}

struct ByIdentity(Arc<Series>);

impl Joined {
    fn new(memory: Reservation) -> Self {
        Self { places: foldhash::HashMap::default(), series: Vec::new(), memory }
    }

    fn add(&mut self, chunks: &[Arc<Chunk>]) -> Result<()> {
        let mut bytes = 0;
        for chunk in chunks {
            let place = *self.places.entry(ByIdentity(Arc::clone(&chunk.series))).or_insert(self.series.len());
            if place == self.series.len() {
                bytes += chunk.series.heap_bytes() + chunk.heap_bytes();
                self.series.push((Arc::clone(&chunk.series), Samples::default()));
            }
            // Twice, for the chunks and the bytes that will be made of them.
            bytes += 2 * chunk.positions().len() * Samples::bytes_each(&chunk.series);
            chunk.append_to(chunk.positions(), &mut self.series[place].1);
        }
        self.memory.grow(bytes)
    }

    fn take_chunks(&mut self) -> Vec<Arc<Chunk>> {
        self.places.clear();
        self.series.drain(..).filter_map(|(series, samples)| samples.into_chunk(series)).map(Arc::new).collect()
    }
}

impl PartialEq for ByIdentity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.identity() == other.0.identity()
    }
}

impl Eq for ByIdentity {}

impl Hash for ByIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state);
    }
}
