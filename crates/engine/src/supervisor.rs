//! Runs each request within the data source's limits: admits it, gives it a budget, and tries again where that can help.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use finelog_model::budget::{Budget, MemoryPool};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::limits::Limits;
use finelog_store::Location;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout_at};

use crate::admission::Slots;
use crate::slow_log::SlowLog;
use crate::threads;

/// How often to list again when a compaction removes a file that a query was about to read.
const MAX_LISTINGS: u32 = 8;

/// How long a request waits for an evicted one to stop and free its memory.
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(20);

pub struct Supervisor {
    limits: Limits,
    slots: Slots,
    memory: Arc<MemoryPool>,
    /// Evicted requests try again one at a time. Together they would only fill the memory again.
    turn_of_evicted: Arc<Mutex<()>>,
    /// What else the error of a timeout should suggest.
    timeout_advice: String,
}

impl Supervisor {
    pub fn new(limits: &Limits, source: &Location) -> Self {
        Self {
            limits: limits.clone(),
            slots: Slots::new(limits.concurrent_queries),
            memory: MemoryPool::new(limits.memory_bytes),
            turn_of_evicted: Arc::default(),
            timeout_advice: if source.is_local() {
                String::new()
            } else {
                format!(", check that {source} has not stalled")
            },
        }
    }

    /// Makes one `attempt` at a request, or several. `subject` names the request in the log of slow ones.
    ///
    /// It returns by the deadline, whatever the attempt is doing. If it returns or is dropped, the attempt is cancelled.
    pub async fn run<T: Send + 'static>(
        &self,
        subject: &(dyn Display + Sync),
        attempt: impl Fn(Budget) -> BoxFuture<'static, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let budget = Budget::new(self.limits.clone(), &self.memory);
        let (_cancel, mut log) = (budget.cancel_on_drop(), SlowLog::new(subject, &budget));
        let mut had_time = false;
        let work = async {
            let slot = self.slots.take().await?;
            log.admitted();
            // The request ahead may give up its slot only as it times out, which leaves this one no time of its own.
            had_time = Instant::now() + self.limits.timeout / 4 <= budget.deadline();
            let task = threads::spawn(attempts(attempt, budget.clone(), Arc::clone(&self.turn_of_evicted)))?;
            tokio::select! {
                outcome = task => outcome?,
                never = slot.hold(&budget) => match never {},
            }
        };
        let outcome = match timeout_at(budget.deadline().into(), work).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.kind() != ErrorKind::Timeout => Err(error),
            _ if had_time => Err(budget.out_of_time(&self.timeout_advice)),
            _ => Err(Error::limit(format!(
                "the limit of {} concurrent queries stayed full for most of the {} s allowed: try again, or raise maxConcurrentQueries",
                self.limits.concurrent_queries,
                self.limits.timeout.as_secs()
            ))),
        };
        log.ended(&outcome);
        outcome
    }
}

async fn attempts<T>(
    attempt: impl Fn(Budget) -> BoxFuture<'static, Result<T>>,
    mut budget: Budget,
    turn_of_evicted: Arc<Mutex<()>>,
) -> Result<T> {
    let (mut listings, mut evictions, mut turn) = (1, 0, None);
    loop {
        let error = match attempt(budget.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        evictions += u32::from(budget.is_evicted());
        match error.kind() {
            ErrorKind::Vanished if listings < MAX_LISTINGS => {
                sleep(Duration::from_millis(1 << listings)).await;
                listings += 1;
            }
            // Close to the deadline, this error says more than a timeout would.
            ErrorKind::Crowded if Instant::now() + 10 * WAIT_FOR_MEMORY < budget.deadline() => {
                if evictions > 0 && turn.is_none() {
                    let last_moment = budget.deadline() - WAIT_FOR_MEMORY;
                    turn = Some(timeout_at(last_moment.into(), turn_of_evicted.lock()).await.map_err(|_| error)?);
                }
                sleep(WAIT_FOR_MEMORY * (1 << evictions.min(3))).await;
            }
            _ => return Err(error),
        }
        budget = budget.for_next_attempt();
    }
}
