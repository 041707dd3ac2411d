//! Makes the block that the cache lacks: from another block, from the disk cache, or else from the files.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use finelog_model::budget::{Budget, Counted};
use finelog_model::chunk::{Chunk, Samples};
use finelog_model::error::{Error, Result};
use finelog_store::{Footer, Part, Segment, Table};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::block::Block;
use crate::bunch::{Bunch, MAX_FILES};
use crate::cache::{Key, SeriesCache, Source};
use crate::decode::Decoder;
use crate::prune::{Candidates, candidate_rows};
use crate::scope::{Content, Scope};
use crate::{packed, packed_events};

/// The kinds of entries in the disk cache.
const BLOCK: &str = "block";
const BUNCH: &str = "bunch";

/// How many files of one bunch are read at a time.
const CONCURRENT_FILES: usize = 8;

/// A packed bunch begins with a bit for each of its files, which is set if the file may hold steps or requests.
type EventFiles = u64;
const _: () = assert!(MAX_FILES <= EventFiles::BITS as usize);

#[derive(Clone)]
pub struct Loader {
    pub cache: Arc<SeriesCache>,
    pub table: Table,
    pub budget: Budget,
}

impl Loader {
    pub async fn part(&self, segment: &Segment, part: &Part, scope: &Scope) -> Result<Arc<Block>> {
        let source = || [segment.file.version(), format!("{:?}", part.groups).into_bytes()].concat();
        let load = || self.through_disk(source, scope, self.decode_part(segment, part, scope).boxed());
        self.cache.get_or_load(Key::of_part(segment, part, scope), load).await
    }

    pub async fn bunch(&self, bunch: &Arc<Bunch>, scope: &Scope) -> Result<Arc<Block>> {
        let load = || async {
            let (whole, damaged) = (scope.whole(), || Error::internal("a packed bunch cannot be read"));
            let key = Key { source: Source::Packed(Arc::clone(bunch)), scope: whole.clone() };
            let mut bytes = self.cache.get_or_load(key, || self.pack(bunch, &whole)).await?.packed.clone();
            let event_files = bytes.try_get_u64_le().map_err(|_| damaged())?;
            if scope.content.event_row().is_none() {
                return self.unpack(&bytes, scope)?.ok_or_else(damaged);
            }
            if event_files == 0 {
                return Ok(Block::default());
            }
            self.through_disk(|| bunch.version().into(), scope, self.decode_events(bunch, event_files, scope).boxed())
                .await
        };
        self.cache.get_or_load(Key { source: Source::Bunch(Arc::clone(bunch)), scope: scope.clone() }, load).await
    }

    /// The block in `scope` of the rows that `source` names. If the disk cache lacks it, it is decoded and saved.
    async fn through_disk(
        &self,
        source: impl Fn() -> Vec<u8>,
        scope: &Scope,
        decode: BoxFuture<'_, Result<Block>>,
    ) -> Result<Block> {
        let Some(disk) = self.table.store().disk_cache() else { return decode.await };
        let key = [source(), scope.describe().into_bytes()].concat();
        if let Some(bytes) = disk.get(BLOCK, &key).await
            && let Some(block) = self.unpack(&bytes, scope)?
        {
            self.budget.usage().add(Counted::DiskHits, 1);
            return Ok(block);
        }
        let block = decode.await?;
        // A query that has no memory to spare for the copy goes on without saving it.
        if let Ok(_memory) = self.budget.reserve(block.memory.size()) {
            let bytes = match scope.content.event_row() {
                Some(_) => packed_events::pack(&block),
                None => Some(packed::pack(&block.chunks)),
            };
            OptionFuture::from(bytes.map(|bytes| disk.put(BLOCK, &key, bytes))).await;
        }
        Ok(block)
    }

    fn unpack(&self, bytes: &[u8], scope: &Scope) -> Result<Option<Block>> {
        self.budget.check()?;
        let _memory = self.budget.reserve(bytes.len())?;
        Ok(match scope.content.event_row() {
            Some(_) => packed_events::unpack(bytes),
            None => packed::unpack_scope(bytes, scope, &self.cache.interner),
        })
    }

    /// All the samples of a bunch. To open a small file costs more than to decode it, so each is opened once.
    async fn pack(&self, bunch: &Bunch, whole: &Scope) -> Result<Block> {
        let disk = self.table.store().disk_cache();
        let key = [bunch.version(), whole.describe().as_bytes()].concat();
        if let Some(disk) = disk
            && let Some(bytes) = disk.get(BUNCH, &key).await
        {
            self.budget.usage().add(Counted::DiskHits, 1);
            return Ok(Block::of_packed(bytes));
        }
        let _turn = self.cache.turn_to_decode(&self.table, &self.budget).await;
        let (blocks, event_files) = self.decode_whole(bunch.segments.iter().collect(), whole).await?;
        let _memory = self.budget.reserve(3 * blocks.iter().map(|block| block.memory.size()).sum::<usize>())?;
        let bytes = [&event_files.to_le_bytes(), &packed::pack(&joined(&blocks))[..]].concat();
        if let Some(disk) = disk {
            disk.put(BUNCH, &key, bytes.clone()).await;
        }
        Ok(Block::of_packed(Bytes::from(bytes)))
    }

    async fn decode_events(&self, bunch: &Bunch, files: EventFiles, scope: &Scope) -> Result<Block> {
        let segments = bunch.segments.iter().enumerate().filter(|(nth, _)| files >> nth & 1 == 1);
        let (blocks, _) = self.decode_whole(segments.map(|(_, segment)| segment).collect(), scope).await?;
        let (steps, requests): (Vec<_>, Vec<_>) = blocks.into_iter().map(|block| (block.steps, block.requests)).unzip();
        Ok(Block::of_events(steps.concat(), requests.concat()))
    }

    /// A block for each of the small files, and which of them may hold events.
    async fn decode_whole(&self, segments: Vec<&Arc<Segment>>, scope: &Scope) -> Result<(Vec<Block>, EventFiles)> {
        let events = &[Content::Steps, Content::Requests].map(|content| Scope::of_events(content, None));
        let decode = |segment: &Arc<Segment>| {
            let segment = Arc::clone(segment);
            async move {
                let footer = self.table.take_footer(&segment.file, &self.budget).await?;
                footer.telemetry_schema()?;
                let rows =
                    |scope| candidate_rows(&footer, 0..footer.metadata.num_row_groups(), &self.table.descriptor, scope);
                let block = self.decoder(&segment, &footer, scope).decode(&rows(scope)).await?;
                self.budget.usage().add(Counted::SeriesDecoded, block.chunks.len() as u64);
                Ok::<_, Error>((block, events.iter().any(|scope| !rows(scope).is_empty())))
            }
            .boxed()
        };
        let decoded = stream::iter(segments.into_iter().map(decode).collect_vec()).buffered(CONCURRENT_FILES);
        let (blocks, with_events): (Vec<Block>, Vec<bool>) = decoded.try_collect().await?;
        Ok((blocks, with_events.into_iter().positions(|has| has).map(|nth| 1 << nth).sum()))
    }

    async fn decode_part(&self, segment: &Segment, part: &Part, scope: &Scope) -> Result<Block> {
        let footer = self.table.footer(&segment.file, &self.budget).await?;
        let candidates = |scope: &Scope| candidate_rows(&footer, part.groups.clone(), &self.table.descriptor, scope);
        let decode = async |scope: &Scope, rows: &[Candidates]| {
            // A dashboard's variables read every job, just before its panels read one.
            if let Some(all) = scope.of_all_jobs()
                && let Some(block) = self.cache.get(&Key::of_part(segment, part, &all)).await
            {
                return Ok(block.part(|series| scope.wants_labels(series)));
            }
            let _turn = self.cache.turn_to_decode(&self.table, &self.budget).await;
            let block = self.decoder(segment, &footer, scope).decode(rows).await?;
            self.budget.usage().add(Counted::SeriesDecoded, block.chunks.len() as u64);
            Ok(block)
        };
        let count = |groups: &[Candidates]| groups.iter().map(|group| group.rows.row_count()).sum::<usize>();
        let rows = candidates(scope);
        // Where families share their pages, each panel would decode much the same rows. One does it for all.
        for wider in scope.neighbourhoods() {
            let wider_rows = candidates(&wider);
            if count(&rows) * 9 > count(&wider_rows) * 4 {
                let key = Key::of_part(segment, part, &wider);
                let shared = self.cache.get_or_load(key, || decode(&wider, &wider_rows)).await?;
                return Ok(shared.part(|series| scope.wants_name(series)));
            }
        }
        decode(scope, &rows).await
    }

    fn decoder<'a>(&'a self, segment: &Segment, footer: &'a Footer, scope: &Scope) -> Decoder<'a> {
        Decoder {
            reader: self.table.reader(&segment.file, &self.budget).with_footer(footer),
            footer,
            scope: scope.clone(),
            interner: &self.cache.interner,
            decoding: self.cache.decoding,
            budget: &self.budget,
        }
    }
}

/// One chunk for each series of `blocks`, in the order in which they first come.
fn joined(blocks: &[Block]) -> Vec<Arc<Chunk>> {
    let (mut places, mut all) = (foldhash::HashMap::default(), Vec::new());
    for chunk in blocks.iter().flat_map(|block| &block.chunks) {
        let place = *places.entry(chunk.series.identity()).or_insert(all.len());
        if place == all.len() {
            all.push((Arc::clone(&chunk.series), Samples::default()));
        }
        chunk.append_to(chunk.positions(), &mut all[place].1);
    }
    all.into_iter().filter_map(|(series, samples)| samples.into_chunk(series)).map(Arc::new).collect()
}
