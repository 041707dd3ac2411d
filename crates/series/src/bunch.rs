//! Groups a table's small files into *bunches*, which are decoded and cached as one.
//!
//! Alone, a small file gives chunks of a sample or two, whose bookkeeping takes many times their size. Where a bunch ends
//! depends only on its last file's path, so a new or a removed file changes one bunch and leaves the others cached.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use finelog_model::sync::lock;
use finelog_model::time::TimeRange;
use finelog_store::{Segment, Table, hull};
use foldhash::quality::FixedState;

/// A file with more rows than this is worth reading in part.
const MAX_ROWS: i64 = 8192;

const USUAL_FILES: u64 = 32;
pub const MAX_FILES: usize = 64;

/// How many listings are remembered.
const REMEMBERED: usize = 16;

#[derive(Debug)]
pub struct Bunch {
    /// In order of their first times.
    pub segments: Vec<Arc<Segment>>,
    times: Option<(i64, i64)>,
    /// With its hash. A query of an hour needs it for few of a month's bunches.
    version: OnceLock<(Vec<u8>, u64)>,
}

/// A table's files, each in a bunch or alone.
#[derive(Debug, Default)]
pub struct Bunched {
    pub bunches: Vec<Arc<Bunch>>,
    pub others: Vec<Arc<Segment>>,
}

/// Remembers how the latest listings were grouped.
#[derive(Debug, Default)]
pub struct Bunches(Mutex<Vec<(Listing, Arc<Bunched>)>>);

/// Its address stands for a table's files.
type Listing = Weak<[Arc<Segment>]>;

impl Bunches {
    pub fn of(&self, table: &Table) -> Arc<Bunched> {
        let (listing, mut known) = (Arc::downgrade(&table.segments), lock(&self.0));
        if let Some((_, bunched)) = known.iter().find(|(own, _)| own.ptr_eq(&listing)) {
            return Arc::clone(bunched);
        }
        let bunched = Arc::new(Bunched::new(&table.segments));
        known.retain(|(own, _)| own.strong_count() > 0);
        known.insert(0, (listing, Arc::clone(&bunched)));
        known.truncate(REMEMBERED);
        bunched
    }
}

impl Bunched {
    fn new(segments: &[Arc<Segment>]) -> Self {
        let is_small = |segment: &Arc<Segment>| segment.rows <= MAX_ROWS && segment.times.is_some();
        let (mut small, mut others): (Vec<_>, Vec<_>) = segments.iter().cloned().partition(is_small);
        small.sort_by_cached_key(|segment| (segment.times, Arc::clone(&segment.file.path)));
        let (mut bunches, mut open) = (Vec::new(), Vec::new());
        for segment in small {
            let is_last = FixedState::default().hash_one(&*segment.file.path).is_multiple_of(USUAL_FILES);
            open.push(segment);
            if is_last || open.len() == MAX_FILES {
                bunches.push(Arc::new(Bunch::new(std::mem::take(&mut open))));
            }
        }
        // The newest files stay alone, or each one that arrives would have them all decoded again.
        others.append(&mut open);
        Self { bunches, others }
    }
}

impl Bunch {
    fn new(segments: Vec<Arc<Segment>>) -> Self {
        let times = hull(segments.iter().filter_map(|segment| segment.times));
        Self { segments, times, version: OnceLock::new() }
    }

    /// The versions of all its files.
    pub fn version(&self) -> &[u8] {
        &self.hashed_version().0
    }

    fn hashed_version(&self) -> &(Vec<u8>, u64) {
        self.version.get_or_init(|| {
            let version: Vec<u8> = self.segments.iter().flat_map(|segment| segment.file.version()).collect();
            let hash = FixedState::default().hash_one(&version);
            (version, hash)
        })
    }

    /// Its files that have rows in `range`.
    pub fn overlapping(&self, range: TimeRange) -> impl Iterator<Item = &Arc<Segment>> {
        let is_near = self.times.is_some_and(|(first, last)| range.overlaps(first, last));
        let segments = if is_near { &self.segments[..] } else { &[] };
        segments.iter().filter(move |segment| segment.overlaps(range))
    }
}

impl PartialEq for Bunch {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.version() == other.version()
    }
}

impl Eq for Bunch {}

impl Hash for Bunch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hashed_version().1.hash(state);
    }
}
