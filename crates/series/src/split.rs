//! Splits batches of rows into a chunk for each series.
//!
//! A row's dictionary keys make one integer, its *code*, and a table leads from the code to the chunk.
//! Strings are only looked at when a batch shows a code for the first time.

use std::sync::Arc;

use arrow::array::Array;
use finelog_model::chunk::{Chunk, Samples};
use finelog_model::series::{MAX_MAGNITUDE, Series};
use foldhash::HashMap;
use itertools::Itertools;

use crate::batch::{Batch, Text};
use crate::block::Block;
use crate::interner::{Interner, hash_text};
use crate::scope::{Content, Scope};
use crate::sightings;

/// Up to this many possible codes, the table is an array.
const DIRECT_CODES: u64 = 1 << 17;

/// In place of an id or a position: not looked up yet, and not selected.
const UNSEEN: u32 = u32::MAX;
const UNWANTED: u32 = u32::MAX - 1;

/// An identity column. Each distinct string has one id, whichever dictionary it came in.
#[derive(Default)]
struct Column {
    ids: HashMap<Arc<str>, u32>,
    /// Each id's string and its hash.
    texts: Vec<(Arc<str>, u64)>,
    /// The ids of the current batch's entries, and then NULL's or the constant's.
    entry_ids: Vec<u32>,
}

impl Column {
    fn id_at(&mut self, text: &Text<'_>, row: usize) -> u32 {
        let last = self.entry_ids.len() - 1;
        let entry = match text {
            Text::Constant(_) => last,
            Text::Keyed { keys, .. } => last.min(keys[row] as usize),
        };
        if self.entry_ids[entry] == UNSEEN {
            self.entry_ids[entry] = self.id(text.at(row));
        }
        self.entry_ids[entry]
    }

    fn id(&mut self, text: &str) -> u32 {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        let (id, text) = (self.texts.len() as u32, Arc::<str>::from(text));
        self.texts.push((Arc::clone(&text), hash_text(&text)));
        self.ids.insert(text, id);
        id
    }
}

#[derive(PartialEq)]
pub enum Outcome {
    Added,
    /// The batch has occurrences, but not the columns that tell their repeats.
    NeedsDeliveries,
}

pub struct Splitter<'a> {
    scope: &'a Scope,
    interner: &'a Interner,
    columns: [Column; 6],
    /// For each id of a name, whether it is selected.
    wanted_names: Vec<bool>,
    /// From the ids of the identity columns to a position in `series` and `samples`.
    positions: HashMap<[u32; 6], u32>,
    series: Vec<Arc<Series>>,
    /// For a listing, the times are the ends of spans.
    samples: Vec<Samples>,
    /// The memory of the series that the interner did not know.
    series_bytes: usize,
    sample_bytes: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(scope: &'a Scope, interner: &'a Interner) -> Self {
        let (columns, wanted_names, positions, series, samples) = Default::default();
        Self { scope, interner, columns, wanted_names, positions, series, samples, series_bytes: 0, sample_bytes: 0 }
    }

    pub fn add(&mut self, batch: &Batch<'_>) -> Outcome {
        let (rows, ends) = by_position(&self.positions_of(batch), self.samples.len());
        let mut start = 0;
        for (series, samples, end) in itertools::izip!(&self.series, &mut self.samples, ends) {
            let own = rows[std::mem::replace(&mut start, end)..end].iter().map(|row| *row as usize);
            let times = own.clone().map(|row| batch.times[row]);
            if own.len() == 0 {
                continue;
            } else if self.scope.content != Content::Samples {
                let earlier = samples.times.len();
                samples.times.extend(sightings::joined(times.map(|time| (time, time))).flat_map(<[i64; 2]>::from));
                self.sample_bytes += (samples.times.len() - earlier) / 2 * size_of::<Chunk>();
                continue;
            } else if series.sample_type.is_occurrence() {
                if batch.deliveries.is_empty() {
                    return Outcome::NeedsDeliveries;
                }
                samples.deliveries.extend(own.clone().map(|row| batch.deliveries[row]));
            }
            self.sample_bytes += own.len() * Samples::bytes_each(series);
            samples.times.extend(times);
            samples.values.extend(own.map(|row| batch.values[row]));
        }
        Outcome::Added
    }

    /// The memory of what has been added.
    pub fn bytes(&self) -> usize {
        self.series_bytes + self.sample_bytes
    }

    /// Each row's position, or `UNWANTED`.
    fn positions_of(&mut self, batch: &Batch<'_>) -> Vec<u32> {
        let mut possible = 1_u64;
        for (column, text) in self.columns.iter_mut().zip(&batch.identity) {
            let entries = if let Text::Keyed { entries, .. } = text { entries.len() } else { 0 };
            column.entry_ids = vec![UNSEEN; entries + 1];
            possible = possible.saturating_mul(entries as u64 + 1);
        }
        let is_sample = |value: &f64| value.abs() < MAX_MAGNITUDE;
        if possible > DIRECT_CODES {
            let position = |(row, value)| if is_sample(value) { self.position_of(batch, row) } else { UNWANTED };
            return batch.values.iter().enumerate().map(position).collect();
        }
        let (mut codes, mut stride) = (vec![0_u32; batch.values.len()], 1);
        for text in batch.identity.iter().rev() {
            if let Text::Keyed { entries, keys } = text {
                let null = entries.len() as u32;
                codes.iter_mut().zip(keys).for_each(|(code, key)| *code += null.min(*key) * stride);
                stride *= null + 1;
            }
        }
        let mut table = vec![UNSEEN; possible as usize];
        for (row, (code, value)) in codes.iter_mut().zip(&batch.values).enumerate() {
            let position = &mut table[*code as usize];
            if *position == UNSEEN && is_sample(value) {
                *position = self.position_of(batch, row);
            }
            *code = if is_sample(value) { *position } else { UNWANTED };
        }
        codes
    }

    #[inline(never)]
    fn position_of(&mut self, batch: &Batch<'_>, row: usize) -> u32 {
        let [names, ..] = &mut self.columns;
        let name = names.id_at(&batch.identity[0], row) as usize;
        let unjudged = names.texts.iter().skip(self.wanted_names.len());
        self.wanted_names.extend(unjudged.map(|(name, _)| self.scope.wants_stored_name(name)));
        if !self.wanted_names[name] {
            return UNWANTED;
        }
        let ids: [u32; 6] = std::array::from_fn(|column| self.columns[column].id_at(&batch.identity[column], row));
        *self.positions.entry(ids).or_insert_with(|| {
            let texts: [_; 6] = std::array::from_fn(|column| &self.columns[column].texts[ids[column] as usize]);
            if !self.scope.may_want_resource(&texts[4].0) {
                return UNWANTED;
            }
            let Some((series, is_new)) = self.interner.intern(texts.map(|(text, hash)| (&**text, *hash))) else {
                return UNWANTED;
            };
            if !self.scope.wants_labels(&series) {
                return UNWANTED;
            }
            self.series_bytes += if is_new { series.heap_bytes() } else { 0 };
            self.series.push(series);
            self.samples.push(Samples::default());
            self.series.len() as u32 - 1
        })
    }

    pub fn finish(self) -> Block {
        let mut chunks = Vec::with_capacity(self.series.len());
        for (series, samples) in self.series.into_iter().zip(self.samples) {
            match self.scope.content {
                Content::Span => chunks.extend(sightings::listed(series, samples.times.into_iter().tuples())),
                _ => chunks.extend(samples.into_chunk(series).map(Arc::new)),
            }
        }
        Block { series_bytes: self.series_bytes, ..Block::of_samples(chunks) }
    }
}

/// The wanted rows in order of their `positions`, and where those of each of the `count` positions end.
///
/// Filling one series after another is faster than writing to hundreds by turns.
fn by_position(positions: &[u32], count: usize) -> (Vec<u32>, Vec<usize>) {
    let mut next = vec![0; count];
    for position in positions {
        if let Some(rows) = next.get_mut(*position as usize) {
            *rows += 1;
        }
    }
    let mut wanted = 0;
    for slot in &mut next {
        (*slot, wanted) = (wanted, wanted + *slot);
    }
    let mut rows = vec![0; wanted];
    for (row, position) in (0..).zip(positions) {
        if let Some(slot) = next.get_mut(*position as usize) {
            rows[*slot] = row;
            *slot += 1;
        }
    }
    (rows, next)
}
