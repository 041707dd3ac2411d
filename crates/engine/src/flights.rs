//! Lets identical requests that are in flight at one time share one computation.
//!
//! A dashboard asks for its diagnosis both as a table and as marks, and viewers of one link ask the same of every panel.
//! Nothing is kept once the answer is there, so a later request sees later rows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use finelog_model::sync::lock;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};

type Running<T> = Mutex<HashMap<String, WeakShared<BoxFuture<'static, T>>>>;

pub struct Flights<T>(Arc<Running<T>>);

/// Takes a computation off the list when it ends, or when the last request for it is cancelled.
struct Landing<T> {
    running: Arc<Running<T>>,
    key: String,
}

impl<T> Drop for Landing<T> {
    fn drop(&mut self) {
        lock(&self.running).remove(&self.key);
    }
}

impl<T> Default for Flights<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Flights<T> {
    /// The computation that is running under `key`, or else the one that `start` gives. It goes on while anyone awaits it.
    pub fn join(&self, key: String, start: impl FnOnce() -> BoxFuture<'static, T>) -> Shared<BoxFuture<'static, T>> {
        let mut running = lock(&self.0);
        if let Some(flight) = running.get(&key).and_then(WeakShared::upgrade) {
            return flight;
        }
        let (work, landing) = (start(), Landing { running: Arc::clone(&self.0), key: key.clone() });
        let flight = async move {
            let _landing = landing;
            work.await
        };
        let flight = flight.boxed().shared();
        running.extend(flight.downgrade().map(|weak| (key, weak)));
        flight
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn only_requests_in_flight_with_one_key_share_an_answer() {
        let flights = Flights::default();
        let ask = |key: &str, answer: i32| flights.join(key.into(), || ready(answer).boxed());
        let (first, same, other) = (ask("a", 1), ask("a", 2), ask("b", 3));
        assert_eq!(first.await, 1);
        let later = ask("a", 4);
        assert_eq!((same.await, other.await, later.await), (1, 3, 4));
        assert!(lock(&flights.0).is_empty());
    }

    #[tokio::test]
    async fn the_work_is_cancelled_with_its_last_request() {
        let (flights, witness) = (Flights::<()>::default(), Arc::new(()));
        let held = Arc::clone(&witness);
        let first = flights.join("a".into(), || pending().map(move |()| drop(held)).boxed());
        let second = flights.join("a".into(), || ready(()).boxed());
        drop(first);
        assert_eq!(Arc::strong_count(&witness), 2);
        drop(second);
        assert_eq!((Arc::strong_count(&witness), lock(&flights.0).len()), (1, 0));
    }
}
