//! Limits how many of a data source's requests run at once, without letting slow ones shut the others out.
//!
//! A request waits for a *slot*. Once it has had about a second of a core it is *long*: it gives its slot back, and
//! takes one of a second, larger set. So runaway queries do not keep a dashboard's panels waiting.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::limits::cores;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const LONG: Duration = Duration::from_secs(1);
const LONG_SLOTS_PER_QUICK: usize = 4;

/// How often a running request's share of the cores is added up.
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Slots {
    quick: Arc<Semaphore>,
    long: Arc<Semaphore>,
    /// The number of slots of both kinds.
    all: usize,
}

/// The place of one running request.
#[derive(Debug)]
pub struct Slot<'a> {
    slots: &'a Slots,
    permit: OwnedSemaphorePermit,
}

impl Slots {
    pub fn new(quick: usize) -> Self {
        let long = quick * LONG_SLOTS_PER_QUICK;
        Self { quick: Arc::new(Semaphore::new(quick)), long: Arc::new(Semaphore::new(long)), all: quick + long }
    }

    /// Waits for a slot, in the order of asking.
    pub async fn take(&self) -> Result<Slot<'_>> {
        Ok(Slot { slots: self, permit: Arc::clone(&self.quick).acquire_owned().await.map_err(Error::internal)? })
    }

    fn running(&self) -> usize {
        self.all - self.quick.available_permits() - self.long.available_permits()
    }
}

impl Slot<'_> {
    /// Holds the slot for as long as it is polled, and moves to a long one when that is due.
    pub async fn hold(mut self, budget: &Budget) -> Infallible {
        let mut computed = Duration::ZERO;
        while computed < LONG {
            tokio::time::sleep(TICK).await;
            // A source that has stalled must not be sent more and more queries.
            if !budget.has_computed_lately() {
                continue;
            }
            // On a busy machine every request is slow. If that made them all long, five times as many would run.
            computed += TICK.mul_f64((cores() as f64 / self.slots.running() as f64).min(1.0));
        }
        if let Ok(permit) = Arc::clone(&self.slots.long).acquire_owned().await {
            self.permit = permit;
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use futures::stream::FuturesUnordered;

    use super::*;

    #[tokio::test]
    async fn a_request_that_runs_long_makes_way_until_the_long_slots_are_full_too() {
        let slots = Slots::new(1);
        let mut running = FuturesUnordered::new();
        for _ in 0..=LONG_SLOTS_PER_QUICK {
            let slot =
                tokio::select! { slot = slots.take() => slot.unwrap(), Some(never) = running.next() => match never {} };
            let budget = Budget::unlimited();
            running.push(async move {
                let compute = async {
                    while budget.check().is_ok() {
                        tokio::time::sleep(TICK / 10).await;
                    }
                };
                tokio::join!(slot.hold(&budget), compute).0
            });
        }
        assert_eq!((slots.running(), slots.quick.available_permits(), slots.long.available_permits()), (5, 0, 0));
        drop(running);
        assert_eq!(slots.running(), 0);
    }
}
