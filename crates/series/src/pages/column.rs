//! The pages of one column in one row group, decoded only where rows are wanted.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{StringArray, StringViewArray, StringViewBuilder};
use bytes::Bytes;
use finelog_store::Footer;
use itertools::Itertools;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use zstd::zstd_safe::{DCtx, ResetDirective, get_frame_content_size};

use super::hybrid;

/// Finelog's pages hold a megabyte at most.
const MAX_PAGE_BYTES: usize = 16 << 20;

/// The key of a NULL.
const NULL: u32 = u32::MAX;

/// Where a column's dictionary is, and the pages that overlap some rows.
pub struct PageLocations {
    column: ColumnDescPtr,
    dictionary: Range<u64>,
    /// Each page's rows, and its bytes in the file.
    pages: Vec<(Range<usize>, Range<u64>)>,
}

impl PageLocations {
    pub fn new(footer: &Footer, group: usize, column: usize, rows: &Range<usize>) -> Option<Self> {
        let row_group = footer.metadata.row_groups().get(group)?;
        let chunk = row_group.columns().get(column)?;
        let column_type = chunk.column_descr_ptr();
        if !matches!(chunk.compression(), Compression::ZSTD(_))
            || column_type.max_def_level() > 1
            || column_type.max_rep_level() > 0
        {
            return None;
        }
        let locations = footer.metadata.offset_index()?.get(group)?.get(column)?.page_locations();
        let ends = locations.iter().skip(1).map(|next| next.first_row_index).chain([row_group.num_rows()]);
        let mut pages = Vec::new();
        for (page, end) in locations.iter().zip(ends) {
            let page_rows = usize::try_from(page.first_row_index).ok()?..usize::try_from(end).ok()?;
            if page_rows.start < rows.end && rows.start < page_rows.end {
                let start = u64::try_from(page.offset).ok()?;
                pages.push((page_rows, start..start + u64::try_from(page.compressed_page_size).ok()?));
            }
        }
        let dictionary =
            u64::try_from(chunk.dictionary_page_offset()?).ok()?..u64::try_from(locations.first()?.offset).ok()?;
        (!pages.is_empty()).then_some(Self { column: column_type, dictionary, pages })
    }

    pub fn count(&self) -> usize {
        self.pages.len()
    }

    /// What to read from the file: the dictionary, and the pages.
    pub fn byte_ranges(&self) -> [Range<u64>; 2] {
        let (first, last) = (self.pages.first(), self.pages.last());
        [self.dictionary.clone(), first.zip(last).map_or(0..0, |(first, last)| first.1.start..last.1.end)]
    }
}

pub struct ColumnPages {
    pub locations: PageLocations,
    pub dictionary: Bytes,
    pub pages: Bytes,
}

/// The wanted rows of a column. A dictionary that grows too large gives way to plain pages.
struct Cells<const WIDTH: usize> {
    keys: Vec<u32>,
    plain: Vec<Option<[u8; WIDTH]>>,
}

/// A data page that has wanted rows.
struct Part {
    compressed: Bytes,
    encoding: Encoding,
    rows: usize,
    /// Counted from the page's first row. The rows from `needed` on are left packed.
    wanted: Vec<Range<usize>>,
    needed: usize,
}

/// Buffers that serve page after page.
#[derive(Default)]
struct Scratch {
    body: Vec<u8>,
    marks: Vec<u32>,
}

/// The encoded values of a page.
struct Values<'a> {
    data: &'a [u8],
    /// Which of the needed rows have a value, if not all do.
    marks: Option<&'a [u32]>,
    present: usize,
}

impl Values<'_> {
    /// Replaces `keys` with one for each needed row.
    fn keys(&self, keys: &mut Vec<u32>) -> Option<()> {
        let (&width, packed) = self.data.split_first()?;
        hybrid::decode(packed, width, self.present, keys)?;
        if let Some(marks) = self.marks {
            *keys = with_nulls(marks, keys.iter().copied(), NULL);
        }
        Some(())
    }
}

impl ColumnPages {
    pub fn texts(&self, wanted: &[Range<usize>]) -> Option<(StringArray, Vec<u32>)> {
        let (keys, dictionary) = (self.cells::<1>(wanted, false)?.keys, self.dictionary(MAX_PAGE_BYTES)?);
        let entries: Vec<&str> = plain_texts(&dictionary).map(str::from_utf8).try_collect().ok()?;
        (entries_used(&keys) <= entries.len()).then(|| (StringArray::from_iter_values(entries), keys))
    }

    /// For a column whose texts may be too many for a dictionary. Together, the wanted ones must not exceed a page.
    pub fn long_texts(&self, wanted: &[Range<usize>]) -> Option<StringViewArray> {
        let parts = self.parts(wanted)?;
        let is_keyed = |part: &Part| part.encoding == Encoding::RLE_DICTIONARY;
        let dictionary = if parts.iter().any(is_keyed) { self.dictionary(MAX_PAGE_BYTES)? } else { Vec::new() };
        let entries = plain_texts(&dictionary).collect_vec();
        let mut texts = StringViewBuilder::with_capacity(wanted.iter().map(Range::len).sum());
        let (mut scratch, mut keys, mut room) = (Scratch::default(), Vec::new(), MAX_PAGE_BYTES);
        let mut add = |text: Option<&[u8]>| {
            room = room.checked_sub(text.map_or(0, <[u8]>::len))?;
            texts.append_option(text.map(str::from_utf8).transpose().ok()?);
            Some(())
        };
        for part in &parts {
            let mut rows = part.wanted.iter().cloned().flatten();
            if is_keyed(part) {
                self.values(part, MAX_PAGE_BYTES, &mut scratch)?.keys(&mut keys)?;
                rows.try_for_each(|row| match keys[row] {
                    NULL => add(None),
                    key => add(Some(entries.get(key as usize)?)),
                })?;
                continue;
            }
            (part.encoding == Encoding::PLAIN).then_some(())?;
            // Texts are mostly of like length, so the needed rows take about their share of the page.
            let share = content_size(&part.compressed)?.map(|size| size / part.rows * part.needed + size / 32);
            let has_all = |values: &Values<'_>| plain_texts(values.data).take(values.present).count() == values.present;
            let values = match share.and_then(|bytes| self.values(part, bytes, &mut scratch)).filter(has_all) {
                Some(values) => values,
                None => self.values(part, MAX_PAGE_BYTES, &mut scratch).filter(has_all)?,
            };
            let present = plain_texts(values.data).take(values.present).map(Some);
            let cells = match values.marks {
                Some(marks) => with_nulls(marks, present, None),
                None => present.collect(),
            };
            rows.try_for_each(|row| add(cells[row]))?;
        }
        Some(texts.finish())
    }

    /// For a column of numbers of `WIDTH` bytes. `null` stands in for a NULL, which is refused without it.
    pub fn numbers<T: Copy, const WIDTH: usize>(
        &self,
        wanted: &[Range<usize>],
        read: impl Fn([u8; WIDTH]) -> T,
        null: Option<T>,
    ) -> Option<Vec<T>> {
        let Cells { keys, plain } = self.cells(wanted, true)?;
        // Entries are in order of first use, so rows early in the group need only the start.
        let used = entries_used(&keys);
        let dictionary = if used > 0 { self.dictionary(used * WIDTH)? } else { Vec::new() };
        let entries = dictionary.as_chunks::<WIDTH>().0.get(..used)?;
        if null.is_none() && (keys.contains(&NULL) || plain.contains(&None)) {
            return None;
        }
        let null = null.unwrap_or_else(|| read([0; WIDTH]));
        let mut numbers: Vec<T> =
            keys.iter().map(|&key| entries.get(key as usize).map_or(null, |entry| read(*entry))).collect();
        numbers.extend(plain.into_iter().map(|cell| cell.map_or(null, &read)));
        Some(numbers)
    }

    /// At least the first `bytes` of the dictionary, if it has so many.
    fn dictionary(&self, bytes: usize) -> Option<Vec<u8>> {
        let Page::DictionaryPage { buf, encoding: Encoding::PLAIN, .. } = self.open(self.dictionary.clone())? else {
            return None;
        };
        let mut dictionary = Vec::new();
        decompress(&buf, bytes, &mut dictionary).map(|()| dictionary)
    }

    /// Has the library parse a page's header, and leave its body compressed.
    fn open(&self, page: Bytes) -> Option<Page> {
        let described = ColumnChunkMetaData::builder(Arc::clone(&self.locations.column))
            .set_compression(Compression::UNCOMPRESSED)
            .set_total_compressed_size(i64::try_from(page.len()).ok()?);
        SerializedPageReader::new(Arc::new(page), &described.build().ok()?, 0, None).ok()?.get_next_page().ok()?
    }

    /// `wanted` is ascending.
    fn parts(&self, mut wanted: &[Range<usize>]) -> Option<Vec<Part>> {
        let (mut parts, mut missing) = (Vec::new(), wanted.iter().map(Range::len).sum::<usize>());
        let base = self.locations.pages.first()?.1.start;
        for (rows, bytes) in &self.locations.pages {
            wanted = &wanted[wanted.partition_point(|range| range.end <= rows.start)..];
            let in_page = wanted.iter().take_while(|range| range.start < rows.end && !rows.is_empty());
            let in_page = in_page
                .map(|range| range.start.max(rows.start) - rows.start..range.end.min(rows.end) - rows.start)
                .collect_vec();
            let Some(needed) = in_page.last().map(|last| last.end) else { continue };
            let page = self
                .pages
                .get(usize::try_from(bytes.start.checked_sub(base)?).ok()?..usize::try_from(bytes.end - base).ok()?)?;
            let Page::DataPage { buf, num_values, encoding, def_level_encoding, .. } =
                self.open(self.pages.slice_ref(page))?
            else {
                return None;
            };
            let has_other_marks = self.is_nullable() && def_level_encoding != Encoding::RLE;
            (num_values as usize == rows.len() && !has_other_marks).then_some(())?;
            missing = missing.checked_sub(in_page.iter().map(Range::len).sum())?;
            parts.push(Part { compressed: buf, encoding, rows: rows.len(), wanted: in_page, needed });
        }
        (missing == 0).then_some(parts)
    }

    fn is_nullable(&self) -> bool {
        self.locations.column.max_def_level() > 0
    }

    /// Decompresses at least the first `bytes` of the page.
    fn values<'a>(&self, part: &Part, bytes: usize, Scratch { body, marks }: &'a mut Scratch) -> Option<Values<'a>> {
        decompress(&part.compressed, bytes, body)?;
        if !self.is_nullable() {
            return Some(Values { data: body, marks: None, present: part.needed });
        }
        let (length, rest) = body.split_first_chunk()?;
        let (levels, data) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        hybrid::decode(levels, 1, part.needed, marks)?;
        let present = marks.iter().map(|mark| usize::from(*mark > 0)).sum();
        Some(Values { data, marks: (present < part.needed).then_some(marks), present })
    }

    fn cells<const WIDTH: usize>(&self, wanted: &[Range<usize>], may_be_plain: bool) -> Option<Cells<WIDTH>> {
        let mut cells = Cells { keys: Vec::with_capacity(wanted.iter().map(Range::len).sum()), plain: Vec::new() };
        let (mut scratch, mut keys) = (Scratch::default(), Vec::new());
        for part in self.parts(wanted)? {
            let values = self.values(&part, MAX_PAGE_BYTES, &mut scratch)?;
            match part.encoding {
                Encoding::RLE_DICTIONARY if cells.plain.is_empty() => {
                    values.keys(&mut keys)?;
                    part.wanted.into_iter().for_each(|range| cells.keys.extend_from_slice(&keys[range]));
                }
                Encoding::PLAIN if may_be_plain => {
                    let present = values.data.as_chunks::<WIDTH>().0.get(..values.present)?;
                    match values.marks.map(|marks| with_nulls(marks, present.iter().copied().map(Some), None)) {
                        Some(all) => cells.plain.extend(part.wanted.into_iter().flat_map(|range| &all[range])),
                        None => cells.plain.extend(part.wanted.into_iter().flatten().map(|row| Some(present[row]))),
                    }
                }
                _ => return None,
            }
        }
        Some(cells)
    }
}

/// The texts that lie whole in `data`, each after its length.
fn plain_texts(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = data.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        data = rest;
        Some(text)
    })
}

/// One more than the highest key. A NULL's wraps to 0.
fn entries_used(keys: &[u32]) -> usize {
    keys.iter().fold(0, |used, key| key.wrapping_add(1).max(used)) as usize
}

fn with_nulls<T: Copy>(marks: &[u32], mut values: impl Iterator<Item = T>, null: T) -> Vec<T> {
    marks.iter().map(|&mark| if mark > 0 { values.next().unwrap_or(null) } else { null }).collect()
}

/// The inner `None` means that the frame does not say.
fn content_size(compressed: &[u8]) -> Option<Option<usize>> {
    Some(get_frame_content_size(compressed).ok()?.and_then(|size| usize::try_from(size).ok()))
}

/// Replaces `body` with a page's content, or with just its first `bytes` where that saves much.
fn decompress(compressed: &[u8], bytes: usize, body: &mut Vec<u8>) -> Option<()> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    let size = content_size(compressed)?;
    body.clear();
    CONTEXT.with_borrow_mut(|context| {
        context.reset(ResetDirective::SessionOnly).ok()?;
        match size {
            Some(size) if size > MAX_PAGE_BYTES => None,
            // A stream is decompressed in blocks of this size.
            Some(size) if size <= bytes.saturating_add(128 << 10) => {
                body.reserve(size);
                context.decompress(body, compressed).ok().map(drop)
            }
            _ => {
                body.reserve(size.map_or(0, |size| size.min(bytes)));
                let mut stream = zstd::stream::read::Decoder::with_context(compressed, context)
                    .take(bytes.min(MAX_PAGE_BYTES) as u64);
                stream.read_to_end(body).ok().filter(|read| *read < MAX_PAGE_BYTES).map(drop)
            }
        }
    })
}
