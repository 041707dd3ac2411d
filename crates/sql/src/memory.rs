//! One query's use of the memory that a data source's SQL shares.
//!
//! When it runs out, the query that holds the most fails, and not whichever happened to ask next.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use super::slots::Slot;

/// An aggregate's table grows by doubling, holds both sizes meanwhile, and asks for the memory only afterwards.
const PEAK_PER_AGGREGATED_BYTE: usize = 3;

#[derive(Debug)]
pub struct Share {
    pool: Arc<dyn MemoryPool>,
    slot: Arc<Slot>,
    /// What the query's aggregates hold.
    aggregated_bytes: AtomicUsize,
}

/// The part of `bytes` that is an aggregate's: all or none.
fn aggregated(reservation: &MemoryReservation, bytes: usize) -> usize {
    if reservation.consumer().name().contains("Aggregate") { bytes } else { 0 }
}

/// An error once the query has had to give its memory up.
pub fn check_not_evicted(slot: &Slot) -> Result<()> {
    if slot.is_evicted.load(Relaxed) { resources_err!("a smaller query needs the memory") } else { Ok(()) }
}

/// The memory that the process has allocated and touched, where the system tells.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

/// A request is either for memory that is about to be taken, or for a batch that is already resident.
fn fits(additional: usize, resident: usize, limit: usize) -> bool {
    resident.saturating_add(additional) <= limit || (additional <= resident && resident < limit)
}

impl Share {
    pub fn new(pool: Arc<dyn MemoryPool>, slot: Arc<Slot>) -> Self {
        Self { pool, slot, aggregated_bytes: AtomicUsize::new(0) }
    }

    fn record(&self, reservation: &MemoryReservation, additional: usize) {
        self.slot.held_bytes.fetch_add(additional, Relaxed);
        self.aggregated_bytes.fetch_add(aggregated(reservation, additional), Relaxed);
    }

    /// Whether the query's aggregates, with `additional` bytes, could double within the limit.
    fn could_double(&self, additional: usize) -> bool {
        let MemoryLimit::Finite(limit) = self.pool.memory_limit() else { return true };
        self.aggregated_bytes.load(Relaxed).saturating_add(additional) <= limit / PEAK_PER_AGGREGATED_BYTE
    }

    /// Whether the whole process uses less than the pool, though full, believes it has given out.
    ///
    /// DataFusion charges each slice of a batch for the whole batch, which can be a hundred times the truth.
    fn is_overcounted(&self, additional: usize) -> bool {
        let MemoryLimit::Finite(limit) = self.pool.memory_limit() else { return false };
        resident_bytes().is_some_and(|resident| fits(additional, resident, limit))
    }

    /// Whether a larger query now has to stop. Until it has, the pool may be overdrawn by a quarter.
    fn make_room(&self, additional: usize) -> bool {
        let MemoryLimit::Finite(limit) = self.pool.memory_limit() else { return false };
        let wanted = self.slot.held_bytes.load(Relaxed).saturating_add(additional);
        let fits = self.pool.reserved().saturating_add(additional) <= limit.saturating_add(limit / 4);
        let larger = self.slot.largest().filter(|largest| fits && largest.held_bytes.load(Relaxed) > wanted);
        larger.inspect(|larger| larger.is_evicted.store(true, Relaxed)).is_some()
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a share of {}", self.pool)
    }
}

impl MemoryPool for Share {
    fn name(&self) -> &str {
        "share"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
        self.record(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.pool.shrink(reservation, shrink);
        self.slot.held_bytes.fetch_sub(shrink, Relaxed);
        self.aggregated_bytes.fetch_sub(aggregated(reservation, shrink), Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        check_not_evicted(&self.slot)?;
        if !self.could_double(aggregated(reservation, additional)) {
            return resources_err!("the aggregates have no room to grow");
        }
        match self.pool.try_grow(reservation, additional) {
            Ok(()) => {}
            Err(_) if self.is_overcounted(additional) || self.make_room(additional) => {
                self.pool.grow(reservation, additional)
            }
            Err(error) => return Err(error),
        }
        self.record(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;
    use crate::sql::Slots;

    #[test]
    fn a_full_pool_still_grants_what_the_process_has_room_for() {
        assert!(fits(70, 20, 100));
        assert!(fits(60, 70, 100));
        assert!(!fits(90, 20, 100));
        assert!(!fits(1, 100, 100));
    }

    async fn query(slots: &Arc<Slots>, pool: &Arc<GreedyMemoryPool>) -> Arc<dyn MemoryPool> {
        let slot = slots.take().await.unwrap().holding(async { Slot::enter_sql().unwrap() }).await;
        Arc::new(Share::new(Arc::clone(pool) as _, slot))
    }

    #[tokio::test]
    async fn aggregates_stop_while_they_could_still_double() {
        let share = query(&Slots::new(1), &Arc::new(GreedyMemoryPool::new(90))).await;
        let [first, second, sort] = ["AggregateStream[0]", "AggregateStream[1]", "ExternalSorter[0]"]
            .map(|name| MemoryConsumer::new(name).register(&share));
        first.try_grow(20).unwrap();
        second.try_grow(10).unwrap();
        assert!(second.try_grow(1).is_err());
        sort.try_grow(50).unwrap();
        first.free();
        second.try_grow(20).unwrap();
    }

    #[tokio::test]
    async fn the_query_that_holds_the_most_gives_way() {
        let (slots, pool) = (Slots::new(2), Arc::new(GreedyMemoryPool::new(100)));
        let start = async || MemoryConsumer::new("query").register(&query(&slots, &pool).await);
        let (large, small) = (start().await, start().await);
        large.try_grow(95).unwrap();
        assert!(large.try_grow(10).is_err());
        assert!(small.try_grow(40).is_err());
        large.try_grow(1).unwrap();

        small.try_grow(20).unwrap();
        large.free();
        assert!(large.try_grow(1).is_err());
        assert_eq!(pool.reserved(), 20);
    }
}
