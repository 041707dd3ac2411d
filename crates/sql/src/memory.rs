//! Charges the memory that DataFusion's operators reserve to the request's budget.

use std::sync::{Mutex, MutexGuard};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Error;
use finelog_model::sync::lock;

/// An aggregate's table grows by doubling, holds both sizes meanwhile, and asks for the memory only afterwards. So one
/// that holds 100 MiB may take 300 MiB before it can be refused.
const PEAK_PER_AGGREGATED_BYTE: usize = 3;

/// The memory pool of one statement.
#[derive(Debug)]
pub struct BudgetPool {
    limit: usize,
    /// The most that aggregates may hold.
    most_aggregated: usize,
    held: Mutex<Held>,
}

#[derive(Debug)]
struct Held {
    memory: Reservation,
    /// The part of `memory` that aggregates hold.
    aggregated: usize,
    last_refusal: Option<Error>,
}

/// `bytes` if `reservation` is an aggregate's, and otherwise 0. DataFusion tells its operators apart only by name.
fn aggregated(reservation: &MemoryReservation, bytes: usize) -> usize {
    if reservation.consumer().name().contains("Aggregate") { bytes } else { 0 }
}

impl BudgetPool {
    pub fn new(budget: &Budget) -> Self {
        let held = Held { memory: budget.reservation(), aggregated: 0, last_refusal: None };
        let limit = budget.limits().memory_bytes;
        Self { limit, most_aggregated: limit / PEAK_PER_AGGREGATED_BYTE, held: Mutex::new(held) }
    }

    /// For a worker, whose operator leaves room above its limit, and whose aggregates may use all of it.
    pub fn without_headroom(budget: &Budget) -> Self {
        Self { most_aggregated: usize::MAX, ..Self::new(budget) }
    }

    /// Why memory was last refused. Operators replace the error that they were given with one of their own.
    pub fn last_refusal(&self) -> Error {
        self.held().last_refusal.clone().unwrap_or_else(|| Error::out_of_memory(self.limit))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        lock(&self.held)
    }
}

impl std::fmt::Display for BudgetPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for BudgetPool {
    fn name(&self) -> &str {
        "budget"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        let mut held = self.held();
        held.memory.grow_past_limit(additional);
        held.aggregated += aggregated(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        let mut held = self.held();
        held.memory.shrink(shrink);
        held.aggregated -= aggregated(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let mut held = self.held();
        let aggregated = held.aggregated.saturating_add(aggregated(reservation, additional));
        let could_double = aggregated <= self.most_aggregated;
        let outcome = if could_double { held.memory.grow(additional) } else { Err(Error::out_of_memory(self.limit)) };
        if let Err(refusal) = outcome {
            return Err(DataFusionError::ResourcesExhausted(held.last_refusal.insert(refusal).to_string()));
        }
        held.aggregated = aggregated;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held().memory.bytes()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::memory_pool::MemoryConsumer;
    use finelog_model::error::ErrorKind;
    use finelog_model::limits::Limits;

    use super::*;

    fn budget_of(memory_bytes: usize) -> Budget {
        Budget::alone(Limits { memory_bytes, ..Limits::default() })
    }

    #[test]
    fn aggregates_stop_while_they_could_still_double() {
        let pool: Arc<dyn MemoryPool> = Arc::new(BudgetPool::new(&budget_of(90)));
        let [first, second, sort] = ["AggregateStream[0]", "AggregateStream[1]", "ExternalSorter[0]"]
            .map(|name| MemoryConsumer::new(name).register(&pool));
        first.try_grow(20).unwrap();
        second.try_grow(10).unwrap();
        assert!(second.try_grow(1).is_err());
        sort.try_grow(50).unwrap();
        first.free();
        second.try_grow(20).unwrap();
    }

    #[test]
    fn sql_shares_the_memory_with_the_rest_of_its_request_and_with_other_requests() {
        let budget = budget_of(100);
        let pool = Arc::new(BudgetPool::new(&budget));
        let sort = MemoryConsumer::new("ExternalSorter[0]").register(&(Arc::clone(&pool) as _));
        let samples = budget.reserve(60).unwrap();
        assert!(sort.try_grow(50).is_err());
        assert_eq!(pool.last_refusal().kind(), ErrorKind::TooLarge);
        drop(samples);

        let _another_request = budget.for_next_attempt().reserve(60).unwrap();
        assert!(sort.try_grow(50).is_err());
        assert_eq!(pool.last_refusal().kind(), ErrorKind::Crowded);
    }
}
