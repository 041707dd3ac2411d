//! Counts of the work that a request, and the whole process, has done.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Clone, Copy)]
pub enum Counted {
    BytesRead,
    /// Segments that overlap the range.
    Segments,
    CacheHits,
    CacheMisses,
    /// Those of the misses that the disk cache answered.
    DiskHits,
    ServerCalls,
    /// Series whose samples were decoded, once for each part of a file.
    SeriesDecoded,
    /// Row groups that our own page decoder read, in place of Arrow's reader.
    GroupsReadByPage,
}

const KINDS: usize = Counted::GroupsReadByPage as usize + 1;

#[derive(Debug, Default)]
pub struct Usage([AtomicU64; KINDS]);

static PROCESS: Usage = Usage([const { AtomicU64::new(0) }; KINDS]);

impl Usage {
    /// The sum over all requests so far, for the plugin's own metrics.
    pub fn of_process() -> &'static Self {
        &PROCESS
    }

    pub fn add(&self, what: Counted, amount: u64) {
        for usage in [self, &PROCESS] {
            usage.0[what as usize].fetch_add(amount, Relaxed);
        }
    }

    pub fn get(&self, what: Counted) -> u64 {
        self.0[what as usize].load(Relaxed)
    }
}
