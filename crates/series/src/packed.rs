//! Chunks with their series as one run of bytes: for a bunch of small files, for the disk cache, and for workers.
//!
//! Each text of an identity column stands once, so a series takes about 60 bytes beside its samples. The bytes are the number of
//! texts, each text after its length, and then for each chunk the numbers of its six texts and its samples.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use finelog_model::chunk::{Chunk, PackedChunk};
use finelog_model::error::{Error, Result};
use finelog_model::read::Selector;
use finelog_model::series::IdentityColumns;
use finelog_model::time::TimeRange;

use crate::block::Block;
use crate::cache::SeriesCache;
use crate::interner::{Interner, hash_text};
use crate::scope::{Content, Scope};
use crate::sightings;

pub fn pack(chunks: &[Arc<Chunk>]) -> Vec<u8> {
    let (mut numbers, mut bytes) = (foldhash::HashMap::<&str, u32>::default(), vec![0; 4]);
    let mut identities = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        let IdentityColumns { name, cluster, service, kind, resource_json, attributes_json } = chunk.series.identity();
        identities.push([name, cluster, service, kind, resource_json, attributes_json].map(|text| {
            let next = numbers.len() as u32;
            *numbers.entry(text).or_insert_with(|| {
                bytes.put_u32_le(text.len() as u32);
                bytes.put_slice(text.as_bytes());
                next
            })
        }));
    }
    bytes[..4].copy_from_slice(&(numbers.len() as u32).to_le_bytes());
    for (chunk, identity) in chunks.iter().zip(identities) {
        bytes.put_slice(identity.map(u32::to_le_bytes).as_flattened());
        chunk.pack(&mut bytes);
    }
    bytes
}

/// The chunks that [`pack`] was given.
pub fn unpack(bytes: &[u8], cache: &SeriesCache) -> Result<Vec<Arc<Chunk>>> {
    let all = Scope::of(&Selector::new(None, Vec::new(), TimeRange::ALL));
    let block = unpack_scope(bytes, &all, &cache.interner);
    block.map(|block| block.chunks).ok_or_else(|| Error::internal("packed samples cannot be read"))
}

/// The chunks in `scope`. No other costs more than a look at its name. `None` if the bytes are not from [`pack`].
pub(crate) fn unpack_scope(mut bytes: &[u8], scope: &Scope, interner: &Interner) -> Option<Block> {
    let number = |bytes: &mut &'_ [u8]| bytes.try_get_u32_le().ok().map(|length| length as usize);
    let mut texts = Vec::new();
    for _ in 0..number(&mut bytes)? {
        let length = number(&mut bytes)?;
        let own = str::from_utf8(bytes.split_off(..length)?).ok()?;
        texts.push(((own, hash_text(own)), scope.wants_stored_name(own), scope.may_name_job(own)));
    }
    let (mut chunks, mut series_bytes) = (Vec::new(), 0);
    while !bytes.is_empty() {
        let mut next = || texts.get(bytes.try_get_u32_le().ok()? as usize);
        let identity @ [name, .., resource, attributes] = [next()?, next()?, next()?, next()?, next()?, next()?];
        let packed = PackedChunk::take(&mut bytes)?;
        if !name.1 || !(resource.2 || attributes.2) {
            continue;
        }
        let (series, is_new) = interner.intern(identity.map(|text| text.0))?;
        if scope.wants_labels(&series) {
            series_bytes += if is_new { series.heap_bytes() } else { 0 };
            let chunk = packed.unpack(Arc::clone(&series));
            match scope.content {
                Content::Span => chunks.extend(sightings::listed(series, sightings::of_chunk(&chunk))),
                _ => chunks.push(Arc::new(chunk)),
            }
        }
    }
    Some(Block { series_bytes, ..Block::of_samples(chunks) })
}

#[cfg(test)]
mod tests {
    use finelog_model::chunk::{Delivery, Samples};
    use finelog_vllm::spelling::identify;

    use super::*;
    use crate::decode::Decoding;

    #[test]
    fn chunks_come_back_as_they_were_and_cut_bytes_never_panic() {
        let cumulative = r#"{"le":"1","source_temporality":"cumulative_snapshot"}"#;
        let deliveries = vec![Delivery::new(Some("b"), Some(0), Some(-7)), Delivery::new(None, None, None)];
        let chunks = [
            ("vllm:x_bucket", "", "counter", cumulative, vec![1, 2], vec![0.0, 3.0], vec![]),
            ("ray_vllm_prompt_tokens", "eu", "gauge", "{}", vec![-5, 1 << 40], vec![0.5, -1.0], vec![]),
            ("amount", "local", "counter", "{}", vec![4, 4], vec![1.0, 1.0], deliveries),
        ]
        .map(|(name, cluster, kind, attributes_json, times, values, deliveries)| {
            let columns = IdentityColumns { name, cluster, service: "é", kind, resource_json: "{}", attributes_json };
            Arc::new(Samples { times, values, deliveries }.into_chunk(Arc::new(identify(columns))).unwrap())
        });
        let shown = |chunk: &Arc<Chunk>| {
            let mut samples = Samples::default();
            chunk.append_to(chunk.positions(), &mut samples);
            format!("{:?} {} {} {samples:?}", chunk.series, chunk.first, chunk.last)
        };
        let (bytes, cache) = (pack(&chunks), SeriesCache::new(0, Decoding::Fastest));
        assert_eq!(unpack(&bytes, &cache).unwrap().iter().map(shown).collect::<Vec<_>>(), chunks.each_ref().map(shown));
        for length in 0..bytes.len() {
            assert!(unpack(&bytes[..length], &cache).ok().is_none_or(|fewer| fewer.len() < chunks.len()));
        }
    }
}
