//! The memory that a data source's running requests share.
//!
//! Each attempt at a request has an account in the pool, and holds memory through reservations. When the pool is full,
//! the request that holds the most is *evicted*: it fails at its next checkpoint, and so frees its memory. Otherwise
//! one large query would make every small one fail for as long as it ran.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// The memory of one data source's running requests. It never grants more than its limit.
#[derive(Debug)]
pub struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
    accounts: Mutex<Vec<Weak<Account>>>,
}

/// What one attempt at a request holds.
#[derive(Debug)]
pub(super) struct Account {
    pool: Arc<MemoryPool>,
    held: AtomicUsize,
    /// The most that this or an earlier attempt has held.
    peak: Arc<AtomicUsize>,
    is_evicted: AtomicBool,
}

/// Data that several requests can hold at once, such as an entry of a cache. The pool is charged for it only once.
#[derive(Debug, Default)]
pub struct SharedBytes {
    size: usize,
    /// The parts that are held, each with the address of its account. They may overlap, so neither an account nor the
    /// pool is charged more than `size`.
    claims: Mutex<Vec<(usize, usize)>>,
}

/// Memory that a request holds. Dropping it gives the memory back.
#[derive(Debug)]
#[must_use = "the memory is given back as soon as the reservation is dropped"]
pub struct Reservation {
    account: Arc<Account>,
    bytes: usize,
    claims: Vec<(Arc<SharedBytes>, usize)>,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), accounts: Mutex::default() })
    }

    /// The bytes that requests hold now.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Evicts the account that holds the most, counting `asker` as holding `wanted`.
    ///
    /// An account that was evicted and is still stopping is about to make room, so then no other is.
    fn evict_largest(&self, asker: &Account, wanted: usize) {
        let accounts: Vec<Arc<Account>> = lock(&self.accounts).iter().filter_map(Weak::upgrade).collect();
        let held = |account: &Account| account.held.load(Relaxed);
        if accounts.iter().any(|account| account.is_evicted.load(Relaxed) && held(account) > 0) {
            return;
        }
        let larger = accounts.iter().map(Arc::as_ref).filter(|account| held(account) > wanted);
        larger.max_by_key(|account| held(account)).unwrap_or(asker).is_evicted.store(true, Relaxed);
    }

    fn crowded(&self) -> Error {
        let message = format!(
            "the running queries together need more than the memory limit of {} MiB: narrow this one, try again, or raise memoryMiB",
            self.limit >> 20
        );
        Error::new(ErrorKind::Crowded, message)
    }
}

impl Account {
    pub(super) fn open(pool: &Arc<MemoryPool>, peak: Arc<AtomicUsize>) -> Arc<Self> {
        let (held, is_evicted) = Default::default();
        let account = Arc::new(Self { pool: Arc::clone(pool), held, peak, is_evicted });
        let mut accounts = lock(&pool.accounts);
        accounts.retain(|other| other.strong_count() > 0);
        accounts.push(Arc::downgrade(&account));
        account
    }

    pub(super) fn for_next_attempt(&self) -> Arc<Self> {
        Self::open(&self.pool, Arc::clone(&self.peak))
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_evicted.load(Relaxed) { Err(self.pool.crowded()) } else { Ok(()) }
    }

    /// Adds `bytes` to what the account holds. `new_bytes` of them are held by no other account yet.
    fn take(&self, bytes: usize, new_bytes: usize) -> Result<()> {
        self.check()?;
        let (pool, wanted) = (&self.pool, self.held.load(Relaxed).saturating_add(bytes));
        if wanted > pool.limit {
            return Err(Error::out_of_memory(pool.limit));
        }
        let fits = |used: usize| used.checked_add(new_bytes).filter(|total| *total <= pool.limit || new_bytes == 0);
        if pool.used.fetch_update(Relaxed, Relaxed, fits).is_err() {
            pool.evict_largest(self, wanted);
            return Err(pool.crowded());
        }
        self.record(bytes);
        Ok(())
    }

    fn record(&self, bytes: usize) {
        self.peak.fetch_max(self.held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    /// Undoes a [`Self::take`]. `freed_bytes` of them are now held by no account.
    fn give_back(&self, bytes: usize, freed_bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.pool.used.fetch_sub(freed_bytes, Relaxed);
    }
}

impl SharedBytes {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, claims: Mutex::default() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// What `account` and the pool are charged for one more claim of `bytes`, beside `claims`.
    fn charges(&self, claims: &[(usize, usize)], account: usize, bytes: usize) -> (usize, usize) {
        let charge = |claimed: usize| (claimed + bytes).min(self.size) - claimed.min(self.size);
        let own = claims.iter().filter(|(holder, _)| *holder == account).map(|(_, bytes)| bytes).sum();
        (charge(own), charge(claims.iter().map(|(_, bytes)| bytes).sum()))
    }
}

impl Reservation {
    pub(super) fn new(account: Arc<Account>) -> Self {
        Self { account, bytes: 0, claims: Vec::new() }
    }

    /// The bytes held, without those of shared data.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The error is `TooLarge` if the request alone would pass the limit, and `Crowded` if other requests are in the way.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.account.take(bytes, bytes)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Records memory that is already allocated, by code that cannot be refused.
    pub fn grow_past_limit(&mut self, bytes: usize) {
        self.account.pool.used.fetch_add(bytes, Relaxed);
        self.account.record(bytes);
        self.bytes += bytes;
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.account.give_back(bytes, bytes);
        self.bytes -= bytes;
    }

    /// Grows or shrinks to hold `bytes`.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        self.shrink(self.bytes.saturating_sub(bytes));
        if bytes > self.bytes { self.grow(bytes - self.bytes) } else { Ok(()) }
    }

    /// Holds `bytes` of `shared`. All who hold a part of it must draw on one pool.
    pub fn claim(&mut self, shared: &Arc<SharedBytes>, bytes: usize) -> Result<()> {
        let (mut claims, account) = (lock(&shared.claims), Arc::as_ptr(&self.account).addr());
        let (own_bytes, new_bytes) = shared.charges(&claims, account, bytes);
        self.account.take(own_bytes, new_bytes)?;
        claims.push((account, bytes));
        self.claims.push((Arc::clone(shared), bytes));
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
        for (shared, bytes) in self.claims.drain(..) {
            let (mut claims, account) = (lock(&shared.claims), Arc::as_ptr(&self.account).addr());
            if let Some(position) = claims.iter().position(|claim| *claim == (account, bytes)) {
                claims.swap_remove(position);
            }
            let (own_bytes, freed_bytes) = shared.charges(&claims, account, bytes);
            self.account.give_back(own_bytes, freed_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::limits::Limits;

    fn requests<const N: usize>(pool: &Arc<MemoryPool>) -> [Budget; N] {
        std::array::from_fn(|_| Budget::new(Limits::default(), pool))
    }

    #[test]
    fn a_request_that_is_too_large_by_itself_disturbs_no_other() {
        let pool = MemoryPool::new(100);
        let [first, second] = requests(&pool);
        let held = first.reserve(60).unwrap();
        assert_eq!(second.reserve(101).unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(first.reserve(41).unwrap_err().kind(), ErrorKind::TooLarge);
        assert!(!first.is_evicted() && !second.is_evicted());
        drop(held);
        assert_eq!((pool.used(), first.peak_bytes()), (0, 60));
    }

    #[test]
    fn the_request_that_holds_the_most_gives_way() {
        let pool = MemoryPool::new(100);
        let [large, medium, small] = requests(&pool);
        let (held, _also_held) = (large.reserve(60).unwrap(), medium.reserve(35).unwrap());
        for _ in 0..2 {
            assert_eq!(small.reserve(10).unwrap_err().kind(), ErrorKind::Crowded);
        }
        assert_eq!([&large, &medium, &small].map(Budget::is_evicted), [true, false, false]);
        assert_eq!(large.check().unwrap_err().kind(), ErrorKind::Crowded);

        drop(held);
        assert_eq!(small.reserve(10).unwrap().bytes(), 10);
        let again = large.for_next_attempt();
        assert_eq!(again.reserve(70).unwrap_err().kind(), ErrorKind::Crowded);
        assert_eq!([&again, &medium].map(Budget::is_evicted), [true, false]);
    }

    #[test]
    fn shared_data_is_charged_once() {
        let (pool, cached) = (MemoryPool::new(100), SharedBytes::new(80));
        let [mut first, mut second, mut third] = requests(&pool).map(|budget| budget.reservation());
        first.claim(&cached, 30).unwrap();
        assert_eq!(pool.used(), 30);
        second.claim(&cached, 80).unwrap();
        third.claim(&cached, 80).unwrap();
        third.claim(&cached, 80).unwrap();
        assert_eq!(pool.used(), 80);
        assert_eq!(third.grow(21).unwrap_err().kind(), ErrorKind::TooLarge);
        drop((second, third));
        assert_eq!(pool.used(), 30);
        drop(first);
        assert_eq!(pool.used(), 0);
    }
}
