//! Counts of the work that a query, and the whole process, has done.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::File;

#[derive(Debug, Clone, Copy)]
pub enum Counted {
    BytesRead,
    Segments,
    CacheHits,
    CacheMisses,
    ServerCalls,
}

#[derive(Debug, Default)]
pub struct Usage {
    counts: [AtomicU64; 5],
    /// The latest first.
    last_read: Mutex<VecDeque<File>>,
}

static PROCESS: Usage = Usage { counts: [const { AtomicU64::new(0) }; 5], last_read: Mutex::new(VecDeque::new()) };

impl Usage {
    /// The sum over all queries so far.
    pub fn of_process() -> &'static Self {
        &PROCESS
    }

    pub fn add(&self, what: Counted, amount: u64) {
        for usage in [self, &PROCESS] {
            usage.counts[what as usize].fetch_add(amount, Relaxed);
        }
    }

    pub(super) fn record_read(&self, file: &File, bytes: u64) {
        self.add(Counted::BytesRead, bytes);
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        last_read.retain(|earlier| earlier != file);
        last_read.push_front(file.clone());
        // Other cores go on to further files while an error is on its way up.
        last_read.truncate(crate::limits::cores() * 4);
    }

    pub(super) fn last_read(&self) -> VecDeque<File> {
        self.last_read.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn get(&self, what: Counted) -> u64 {
        self.counts[what as usize].load(Relaxed)
    }
}
