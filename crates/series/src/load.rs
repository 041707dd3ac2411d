//! Makes the block that the cache lacks: from another block, from the disk cache, or else from the files.

use std::sync::Arc;

use finelog_model::budget::{Budget, Counted};
use finelog_model::error::Result;
use finelog_store::{Footer, Part, Segment, Table};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use crate::block::Block;
use crate::cache::{Key, SeriesCache};
use crate::decode::Decoder;
use crate::prune::{Candidates, candidate_rows};
use crate::scope::Scope;
use crate::{packed, packed_events};

/// The kind of a block's entry in the disk cache.
const BLOCK: &str = "block";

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

    /// The block in `scope` of the rows that `source` names. If the disk cache lacks it, it is decoded and saved.
    pub async fn through_disk(
        &self,
        source: impl Fn() -> Vec<u8>,
        scope: &Scope,
        decode: BoxFuture<'_, Result<Block>>,
    ) -> Result<Block> {
        let Some(disk) = self.table.store().disk_cache() else { return decode.await };
        if let Some(block) = self.saved(&source, scope).await? {
            return Ok(block);
        }
        let key = self.disk_key(&source(), scope);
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

    pub async fn saved(&self, source: impl Fn() -> Vec<u8>, scope: &Scope) -> Result<Option<Block>> {
        let Some(disk) = self.table.store().disk_cache() else { return Ok(None) };
        let Some(bytes) = disk.get(BLOCK, &self.disk_key(&source(), scope)).await else { return Ok(None) };
        Ok(self.unpack(&bytes, scope)?.inspect(|_| self.budget.usage().add(Counted::DiskHits, 1)))
    }

    /// To switch the page decoder off must also put aside what it has decoded.
    pub fn disk_key(&self, source: &[u8], scope: &Scope) -> Vec<u8> {
        [source, format!(" {:?} {}", self.cache.decoding, scope.describe()).as_bytes()].concat()
    }

    pub fn unpack(&self, bytes: &[u8], scope: &Scope) -> Result<Option<Block>> {
        self.budget.check()?;
        let _memory = self.budget.reserve(bytes.len())?;
        Ok(match scope.content.event_row() {
            Some(_) => packed_events::unpack(bytes),
            None => packed::unpack_scope(bytes, scope, &self.cache.interner),
        })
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

    pub fn decoder<'a>(&'a self, segment: &Segment, footer: &'a Footer, scope: &Scope) -> Decoder<'a> {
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
