//! The bounded queue between a collection's sources and its destination.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use finelog_model::sync::lock;
use tokio::sync::Notify;

use super::row::Row;
use super::snapshots::Losses;

pub struct Queue {
    capacity: usize,
    state: Mutex<State>,
    urgent: Notify,
}

#[derive(Default)]
struct State {
    /// Rows stay grouped as they were pushed, so that a scrape is dropped whole.
    parcels: VecDeque<Vec<Row>>,
    rows: usize,
    dropped: u64,
    /// How many of the dropped rows have been reported in health rows already.
    recorded: u64,
    failed_writes: u64,
    stalled: bool,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), urgent: Notify::new() }
    }

    /// Adds rows. If that overfills the queue, the oldest are dropped.
    pub fn push(&self, rows: Vec<Row>) {
        let mut state = self.state();
        state.rows += rows.len();
        state.parcels.extend(Some(rows).filter(|rows| !rows.is_empty()));
        while state.rows > self.capacity && state.parcels.len() > 1 {
            let oldest = state.parcels.pop_front().unwrap_or_default();
            state.rows -= oldest.len();
            state.dropped += oldest.len() as u64;
        }
    }

    /// Removes and returns the oldest rows, until it has `limit` of them. It never splits the rows of one push.
    pub fn take(&self, limit: usize) -> Vec<Row> {
        let (mut state, mut rows) = (self.state(), Vec::new());
        while rows.len() < limit
            && let Some(parcel) = state.parcels.pop_front()
        {
            rows.extend(parcel);
        }
        state.rows -= rows.len();
        rows
    }

    pub fn rows(&self) -> usize {
        self.state().rows
    }

    /// Whether the queue is half full. A log should then wait, to leave room for scrapes, which cannot wait.
    pub fn is_crowded(&self) -> bool {
        self.rows() >= self.capacity / 2
    }

    /// Asks for a write now.
    pub fn hurry(&self) {
        self.urgent.notify_one();
    }

    pub async fn hurried(&self) {
        self.urgent.notified().await;
    }

    pub fn record_write(&self, succeeded: bool) {
        let mut state = self.state();
        state.stalled = !succeeded;
        state.failed_writes += u64::from(!succeeded);
    }

    /// Whether the last write failed.
    pub fn is_stalled(&self) -> bool {
        self.state().stalled
    }

    /// Counts rows that were lost after they left the queue.
    pub fn record_dropped(&self, rows: usize) {
        self.state().dropped += rows as u64;
    }

    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    /// Returns the losses for a scrape's health rows. Each dropped row is reported only once.
    ///
    /// Dropped rows are held back while writes fail, since the health rows could then be dropped too.
    pub fn take_losses(&self) -> Losses {
        let mut state = self.state();
        let dropped_rows = if state.stalled { 0 } else { state.dropped - state.recorded };
        state.recorded += dropped_rows;
        Losses { failed_writes: state.failed_writes, dropped_rows }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::replica::Replica;

    #[test]
    fn a_full_queue_drops_its_oldest_scrapes_whole_and_counts_them_once() {
        let (queue, replica) = (Queue::new(7), Replica::new("job", "0").unwrap());
        queue.record_write(false);
        for time in 1..=4 {
            queue.push(vec![replica.row(time, Kind::Gauge, "a".into(), "{}".into()); 3]);
        }
        assert_eq!(queue.take(4).iter().map(|row| row.timestamp_ms).collect::<Vec<_>>(), [3, 3, 3, 4, 4, 4]);
        assert_eq!((queue.rows(), queue.dropped(), queue.take_losses().dropped_rows), (0, 6, 0));
        queue.record_write(true);
        assert_eq!([queue.take_losses().dropped_rows, queue.take_losses().dropped_rows], [6, 0]);
    }
}
