//! The pages of one column in one row group, decoded only where rows are wanted.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use bytes::Bytes;
use finelog_store::Footer;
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
#[derive(Default)]
struct Cells {
    keys: Vec<u32>,
    plain: Vec<Option<[u8; 8]>>,
}

impl ColumnPages {
    pub fn texts(&self, wanted: &[Range<usize>]) -> Option<(StringArray, Vec<u32>)> {
        let (keys, dictionary) = (self.cells(wanted, false)?.keys, self.dictionary(MAX_PAGE_BYTES)?);
        let (mut entries, mut rest) = (Vec::new(), dictionary.as_slice());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (text, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            entries.push(str::from_utf8(text).ok()?);
            rest = after;
        }
        (entries_used(&keys) <= entries.len()).then(|| (StringArray::from_iter_values(entries), keys))
    }

    /// For a column of eight-byte numbers. `null` stands in for a NULL, which is refused without it.
    pub fn numbers<T: Copy>(
        &self,
        wanted: &[Range<usize>],
        read: impl Fn([u8; 8]) -> T,
        null: Option<T>,
    ) -> Option<Vec<T>> {
        let Cells { keys, plain } = self.cells(wanted, true)?;
        // Entries are in order of first use, so rows early in the group need only the start.
        let used = entries_used(&keys);
        let dictionary = if used > 0 { self.dictionary(used * 8)? } else { Vec::new() };
        let entries = dictionary.as_chunks::<8>().0.get(..used)?;
        if null.is_none() && (keys.contains(&NULL) || plain.contains(&None)) {
            return None;
        }
        let null = null.unwrap_or_else(|| read([0; 8]));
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
    fn cells(&self, mut wanted: &[Range<usize>], may_be_plain: bool) -> Option<Cells> {
        let count = wanted.iter().map(Range::len).sum();
        let mut cells = Cells { keys: Vec::with_capacity(count), plain: Vec::new() };
        let (mut body, mut marks, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        let base = self.locations.pages.first()?.1.start;
        for (rows, bytes) in &self.locations.pages {
            wanted = &wanted[wanted.partition_point(|range| range.end <= rows.start)..];
            if wanted.first().is_none_or(|range| range.start >= rows.end) {
                continue;
            }
            let in_page = wanted.iter().take_while(|range| range.start < rows.end);
            let in_page =
                in_page.map(|range| range.start.max(rows.start) - rows.start..range.end.min(rows.end) - rows.start);
            let page = self
                .pages
                .get(usize::try_from(bytes.start.checked_sub(base)?).ok()?..usize::try_from(bytes.end - base).ok()?)?;
            let Page::DataPage { buf, num_values, encoding, def_level_encoding, .. } =
                self.open(self.pages.slice_ref(page))?
            else {
                return None;
            };
            (num_values as usize == rows.len()).then_some(())?;
            decompress(&buf, MAX_PAGE_BYTES, &mut body)?;
            // Rows after the last wanted one are left packed.
            let needed = in_page.clone().last()?.end;
            let (mut data, mut present) = (body.as_slice(), needed);
            if self.locations.column.max_def_level() > 0 {
                let (length, rest) = data.split_first_chunk().filter(|_| def_level_encoding == Encoding::RLE)?;
                let (levels, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                hybrid::decode(levels, 1, needed, &mut marks)?;
                (data, present) = (rest, marks.iter().map(|mark| usize::from(*mark > 0)).sum());
            }
            match encoding {
                Encoding::RLE_DICTIONARY if cells.plain.is_empty() => {
                    let (&width, packed) = data.split_first()?;
                    hybrid::decode(packed, width, present, &mut keys)?;
                    if present < needed {
                        keys = with_nulls(&marks, keys.iter().copied(), NULL);
                    }
                    in_page.for_each(|range| cells.keys.extend_from_slice(&keys[range]));
                }
                Encoding::PLAIN if may_be_plain => {
                    let values = data.as_chunks::<8>().0.get(..present)?.iter().copied().map(Some);
                    let values = if present < needed { with_nulls(&marks, values, None) } else { values.collect() };
                    in_page.for_each(|range| cells.plain.extend_from_slice(&values[range]));
                }
                _ => return None,
            }
        }
        (cells.keys.len() + cells.plain.len() == count).then_some(cells)
    }
}

/// One more than the highest key. A NULL's wraps to 0.
fn entries_used(keys: &[u32]) -> usize {
    keys.iter().fold(0, |used, key| key.wrapping_add(1).max(used)) as usize
}

fn with_nulls<T: Copy>(marks: &[u32], mut values: impl Iterator<Item = T>, null: T) -> Vec<T> {
    marks.iter().map(|&mark| if mark > 0 { values.next().unwrap_or(null) } else { null }).collect()
}

/// Replaces `body` with a page's content, or with just its first `bytes` where that saves much.
fn decompress(compressed: &[u8], bytes: usize, body: &mut Vec<u8>) -> Option<()> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    let size = get_frame_content_size(compressed).ok()?.and_then(|size| usize::try_from(size).ok());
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
