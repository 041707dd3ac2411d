//! What one request may spend, and what it has spent.
//!
//! Whatever works for a request takes its [`Budget`] as an argument, and does three things with it:
//!
//! - Before it allocates memory in proportion to the data, it reserves that memory.
//! - In a loop over the data, it calls [`Budget::checkpoint`] or [`Budget::check`], and stops at an error.
//! - It counts what it reads, for the query inspector.

mod memory;
mod usage;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memory::Account;
pub use memory::{MemoryPool, Reservation, SharedBytes};
pub use usage::{Counted, Usage};

use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;

/// The deadline, the memory and the usage of one request. A clone is the same budget, for another task to hold.
#[derive(Debug, Clone)]
pub struct Budget {
    allowance: Arc<Allowance>,
    account: Arc<Account>,
}

/// The part of a budget that lasts through all attempts at its request.
#[derive(Debug)]
struct Allowance {
    limits: Limits,
    deadline: Instant,
    is_cancelled: AtomicBool,
    /// Set by every check of the budget.
    was_checked: AtomicBool,
    usage: Usage,
}

/// Cancels a budget when it is dropped, which stops work that never awaits anything.
#[derive(Debug)]
pub struct CancelOnDrop(Arc<Allowance>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.is_cancelled.store(true, Relaxed);
    }
}

impl Budget {
    /// The time limit runs from now. Memory comes from `pool`, which other requests draw on too.
    pub fn new(limits: Limits, pool: &Arc<MemoryPool>) -> Self {
        let deadline = Instant::now() + limits.timeout;
        let (is_cancelled, was_checked, usage) = Default::default();
        let allowance = Allowance { limits, deadline, is_cancelled, was_checked, usage };
        Self { allowance: Arc::new(allowance), account: Account::open(pool, Arc::default()) }
    }

    /// A budget whose memory is shared with no other request.
    pub fn alone(limits: Limits) -> Self {
        let pool = MemoryPool::new(limits.memory_bytes);
        Self::new(limits, &pool)
    }

    /// For reading that is limited elsewhere, or that nobody is waiting for.
    pub fn unlimited() -> Self {
        let timeout = Duration::from_secs(u32::MAX.into());
        Self::alone(Limits { timeout, memory_bytes: usize::MAX, ..Limits::default() })
    }

    /// The budget for another attempt at the request. It has the same deadline and usage, and holds no memory.
    pub fn for_next_attempt(&self) -> Self {
        Self { allowance: Arc::clone(&self.allowance), account: self.account.for_next_attempt() }
    }

    pub fn limits(&self) -> &Limits {
        &self.allowance.limits
    }

    pub fn deadline(&self) -> Instant {
        self.allowance.deadline
    }

    pub fn time_left(&self) -> std::time::Duration {
        self.deadline().saturating_duration_since(Instant::now())
    }

    pub fn usage(&self) -> &Usage {
        &self.allowance.usage
    }

    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(Arc::clone(&self.allowance))
    }

    /// An error if the time is up, the request was cancelled, or a smaller request needs its memory.
    pub fn check(&self) -> Result<()> {
        self.allowance.was_checked.store(true, Relaxed);
        if Instant::now() >= self.allowance.deadline {
            return Err(self.out_of_time(""));
        }
        if self.allowance.is_cancelled.load(Relaxed) {
            return Err(Error::new(ErrorKind::Timeout, "the query was cancelled"));
        }
        self.account.check()
    }

    /// Checks the budget, and now and then lets other requests have the core. Call it every few thousand samples.
    pub async fn checkpoint(&self) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        self.check()
    }

    /// Whether the request has computed since this was last asked. One that only waits for its source checks nothing.
    pub fn has_computed_lately(&self) -> bool {
        self.allowance.was_checked.swap(false, Relaxed)
    }

    /// The error for a request that is past its deadline. `more_advice` is empty, or begins with a comma.
    pub fn out_of_time(&self, more_advice: &str) -> Error {
        let seconds = self.limits().timeout.as_secs();
        let message = format!(
            "the query ran past the time limit of {seconds} s: narrow it{more_advice}, or raise timeoutSeconds"
        );
        Error::new(ErrorKind::Timeout, message)
    }

    /// A reservation that holds nothing yet.
    pub fn reservation(&self) -> Reservation {
        Reservation::new(Arc::clone(&self.account))
    }

    /// Reserves `bytes` until the reservation is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.reservation();
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    /// The most memory that the request has held at one time.
    pub fn peak_bytes(&self) -> usize {
        self.account.peak_bytes()
    }

    /// Whether this attempt had to give its memory up, because the pool was full and it held the most.
    pub fn is_evicted(&self) -> bool {
        self.account.check().is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_outlasts_an_attempt() {
        let budget = Budget::alone(Limits { timeout: Duration::ZERO, ..Limits::default() });
        let error = budget.for_next_attempt().check().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.to_string().contains("raise timeoutSeconds"), "{error}");
    }

    #[test]
    fn every_clone_sees_a_cancellation() {
        let budget = Budget::unlimited();
        let (task, guard) = (budget.clone(), budget.cancel_on_drop());
        task.check().unwrap();
        drop(guard);
        assert_eq!(task.check().unwrap_err().to_string(), "the query was cancelled");
    }
}
