//! The places in which a data source's queries run, so that runaway SQL cannot shut ordinary queries out.
//!
//! A query starts in a quick slot. Once its SQL has computed for a second it is long: it moves to a
//! slot for long queries, and rests between its turns on a core while any quick query is running.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};

const LONG: Duration = Duration::from_secs(1);
const LONG_SLOTS_PER_QUICK: usize = 4;

/// Long queries together keep a quarter of the cores.
const REST_PER_TURN: u32 = 3;

/// Of all data sources, since they share the cores.
static QUICK_QUERIES: AtomicUsize = AtomicUsize::new(0);
static LONG_QUERIES: AtomicUsize = AtomicUsize::new(0);

tokio::task_local! {
    static CURRENT: Arc<Slot>;
}

#[derive(Debug)]
pub struct Slots {
    quick: Arc<Semaphore>,
    long: Arc<Semaphore>,
    /// Those that draw on the memory for SQL.
    in_sql: Mutex<Vec<Weak<Slot>>>,
}

/// One running query. It stays taken until the query's last task has stopped.
#[derive(Debug)]
pub struct Slot {
    slots: Arc<Slots>,
    permit: Mutex<OwnedSemaphorePermit>,
    computed_us: AtomicU64,
    is_long: AtomicBool,
    pub(super) held_bytes: AtomicUsize,
    /// A smaller query needs this one's memory.
    pub(super) is_evicted: AtomicBool,
}

impl Slots {
    pub fn new(quick: usize) -> Arc<Self> {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        let long = semaphore(quick.saturating_mul(LONG_SLOTS_PER_QUICK));
        Arc::new(Self { quick: semaphore(quick), long, in_sql: Mutex::default() })
    }

    /// Waits for a slot, in the order of asking.
    pub async fn take(self: &Arc<Self>) -> Result<Arc<Slot>> {
        let permit = Mutex::new(Arc::clone(&self.quick).acquire_owned().await.map_err(Error::internal)?);
        QUICK_QUERIES.fetch_add(1, Relaxed);
        let (computed_us, is_long, held_bytes, is_evicted) = Default::default();
        Ok(Arc::new(Slot { slots: Arc::clone(self), permit, computed_us, is_long, held_bytes, is_evicted }))
    }
}

impl Slot {
    /// Runs `work`, whose SQL then counts against this slot.
    pub fn holding<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// The slot of the query that is about to run SQL.
    pub(super) fn enter_sql() -> Option<Arc<Self>> {
        let slot = CURRENT.try_with(Arc::clone).ok()?;
        let mut in_sql = slot.slots.in_sql.lock().unwrap_or_else(PoisonError::into_inner);
        in_sql.retain(|other| other.strong_count() > 0);
        in_sql.push(Arc::downgrade(&slot));
        drop(in_sql);
        Some(slot)
    }

    /// The data source's query that holds the most memory, which may be this one.
    pub(super) fn largest(&self) -> Option<Arc<Self>> {
        let in_sql = self.slots.in_sql.lock().unwrap_or_else(PoisonError::into_inner);
        in_sql.iter().filter_map(Weak::upgrade).max_by_key(|slot| slot.held_bytes.load(Relaxed))
    }

    /// Records a turn on a core, and says how long to rest before the next.
    pub(super) fn spend(&self, turn: Duration) -> Duration {
        let computed = turn + Duration::from_micros(self.computed_us.fetch_add(turn.as_micros() as u64, Relaxed));
        if computed < LONG {
            return Duration::ZERO;
        }
        if !self.is_long.swap(true, Relaxed) {
            QUICK_QUERIES.fetch_sub(1, Relaxed);
            LONG_QUERIES.fetch_add(1, Relaxed);
            if let Ok(permit) = Arc::clone(&self.slots.long).try_acquire_owned() {
                *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = permit;
            }
        }
        if QUICK_QUERIES.load(Relaxed) == 0 {
            return Duration::ZERO;
        }
        // A query that is only a little long gives way only a little.
        let sharers = (LONG_QUERIES.load(Relaxed) as u64).min(computed.as_secs());
        turn * REST_PER_TURN * sharers as u32
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if *self.is_long.get_mut() { &LONG_QUERIES } else { &QUICK_QUERIES }.fetch_sub(1, Relaxed);
    }
}
