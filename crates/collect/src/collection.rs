//! A running collection: endpoints, a log and a receiver of spans feed a queue, which one task writes to the destination.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use finelog_model::error::{Error, Result};
use finelog_model::series::DEFAULT_REPLICA;
use finelog_store::Access;
use finelog_vllm::settings::Setting;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::destination::{Destination, ROWS_PER_WRITE, Receipt, retry_delay};
use super::endpoint::Endpoint;
use super::keep::Keep;
use super::kept_lines::KeptLines;
use super::live_log::{LiveLog, LogSource};
use super::log_origin::LogEnd;
use super::queue::Queue;
use super::replica::Replica;
use super::report::{Reporter, Trouble, counted};
use super::requests::receiver::{Listener, Receiver};
use super::setting_rows;

/// The queue's capacity. It holds about an hour of a serve with 1,000 series, in some 50 MB.
const QUEUE_ROWS: usize = 250_000;

/// How long a stop waits for the log's last lines.
const LOG_GRACE: Duration = Duration::from_secs(1);

/// After a stop, how many more writes may fail before the rest is given up.
const LAST_ATTEMPTS: u32 = 3;

pub struct Collection {
    pub to: String,
    pub access: Access,
    pub job: String,
    pub replica: Option<String>,
    pub endpoints: Vec<String>,
    /// The families to keep beside vLLM's.
    pub keep: Keep,
    /// The log to follow, where `-` means standard input.
    pub log: Option<PathBuf>,
    /// Whether the log's lines are stored too, in the table `log`.
    pub keeps_lines: bool,
    /// The address on which to receive spans.
    pub otlp: Option<String>,
    pub interval: Duration,
    /// The settings that the user gave.
    pub settings: Vec<Setting>,
}

impl Collection {
    /// Collects until `stop`, or until the log ends if it is the only source. Fails if rows were lost.
    pub async fn run(self, reporter: Reporter, stop: impl Future<Output = ()>) -> Result<()> {
        let replica = Replica::new(&self.job, self.replica.as_deref().unwrap_or(DEFAULT_REPLICA))?;
        setting_rows::check_given(&self.settings, &reporter)?;
        let endpoints = Endpoint::all(&self.endpoints, &self.job, self.replica.as_deref(), self.interval)?;
        let log = self.log.as_deref().map(LogSource::new).transpose()?;
        let kept = self.keeps_lines.then(|| KeptLines::new(&replica, LogEnd::Now)).transpose()?;
        let listener = self.otlp.as_deref().map(Listener::bind).transpose()?;
        let destination = Destination::open(&self.to, &self.access, &reporter).await?;
        let of_lines = self.keeps_lines.then(|| destination.log(&self.access, &reporter)).transpose()?;

        let (close, closed) = watch::channel(false);
        let start = |destination| {
            let queue = Arc::new(Queue::new(QUEUE_ROWS));
            let writer =
                Writer { destination, queue: Arc::clone(&queue), reporter: reporter.clone(), closed: closed.clone() };
            (queue, tokio::spawn(writer.run(self.interval)))
        };
        // Lines have a queue of their own, so that a fault in the log holds up no metric.
        let ((queue, writer), (line_queue, line_writer)) = (start(destination), of_lines.map(start).unzip());
        let kept = kept.zip(line_queue);
        let mut sources: JoinSet<()> = endpoints
            .into_iter()
            .map(|endpoint| {
                endpoint.scrape_forever(self.keep.clone(), self.settings.clone(), Arc::clone(&queue), reporter.clone())
            })
            .collect();
        let receiver = Receiver::new(replica.clone(), Arc::clone(&queue), &reporter);
        if let Some(listener) = listener {
            sources.spawn(Arc::clone(&receiver).serve(listener));
        }

        let stopping = Arc::new(AtomicBool::new(false));
        let (log_ended, log_end) = oneshot::channel();
        // The log's thread drops the sender without sending an outcome only when it panics.
        let has_log = log.is_some();
        let unreported = move || if has_log { Err(Error::internal("the reader of the log panicked")) } else { Ok(()) };
        let mut log_end = pin!(async { log_end.await.unwrap_or_else(|_| unreported()) });
        if let Some(source) = log {
            let (queue, reporter, stopping) = (Arc::clone(&queue), reporter.clone(), Arc::clone(&stopping));
            // This gets its own thread, because at shutdown the runtime would wait for one that is blocked on a silent
            // pipe.
            let given = self.settings.clone();
            std::thread::spawn(move || {
                log_ended.send(LiveLog::follow(source, replica, given, kept, queue, &reporter, stopping))
            });
        } else {
            drop(log_ended);
        }

        let mut stop = pin!(stop);
        let log_outcome = tokio::select! {
            () = &mut stop => {
                stopping.store(true, Ordering::Relaxed);
                timeout(LOG_GRACE, log_end).await.unwrap_or(Ok(()))
            }
            outcome = &mut log_end => {
                if !sources.is_empty() {
                    if let Err(error) = &outcome {
                        reporter.warn(format!("{error}; the other sources go on"));
                    }
                    stop.await;
                }
                outcome
            }
        };
        receiver.close();
        sources.shutdown().await;
        close.send_replace(true);
        let of_lines = match line_writer {
            Some(writer) => writer.await?,
            None => Ok(()),
        };
        writer.await?.and(of_lines).and(log_outcome)
    }
}

struct Writer {
    destination: Destination,
    queue: Arc<Queue>,
    reporter: Reporter,
    /// Set when the sources have stopped.
    closed: watch::Receiver<bool>,
}

impl Writer {
    async fn run(mut self, interval: Duration) -> Result<()> {
        let (mut outage, noun) = (Trouble::new(self.reporter.clone()), self.destination.noun());
        // Rows stay here until they are written, so that a retry is the same request.
        let mut rows = Vec::new();
        let (mut written, mut reported_drops, mut failures, mut last_attempts) = (0, 0, 0, LAST_ATTEMPTS);
        let mut last_error = None;
        while last_attempts > 0 {
            if rows.is_empty() {
                if self.queue.rows() < ROWS_PER_WRITE {
                    self.wait_for_rows(interval).await;
                }
                let closed = *self.closed.borrow();
                rows = self.queue.take(ROWS_PER_WRITE);
                match (rows.is_empty(), closed) {
                    (true, true) => break,
                    (true, false) => continue,
                    // A request to a server holds one replica's rows.
                    _ => rows.sort_by(|a, b| a.resource_json.cmp(&b.resource_json)),
                }
            }
            let outcome = self.destination.write(&mut rows).await;
            self.queue.record_write(outcome.is_ok());
            let drops = self.queue.dropped() - reported_drops;
            if drops > 0 {
                self.reporter.warn(format!("the queue is full: dropped its oldest {}", counted(drops, noun)));
                reported_drops += drops;
            }
            match outcome {
                Ok(Receipt { written: count, refused, .. }) => {
                    outage.clear("writing works again");
                    (written, failures) = (written + count as u64, 0);
                    if let Some((count, cause)) = refused {
                        self.reporter.warn(format!("dropped {}: {cause}", counted(count as u64, noun)));
                        self.queue.record_dropped(count);
                        reported_drops += count as u64;
                        last_error = Some(cause);
                    }
                }
                Err(error) => {
                    outage.raise(format!("{error}; {noun}s wait in memory until writing works"));
                    last_error = Some(error);
                    failures += 1;
                    if *self.closed.borrow() {
                        last_attempts -= 1;
                        sleep(retry_delay(LAST_ATTEMPTS - last_attempts)).await;
                    } else {
                        let _ = timeout(retry_delay(failures), self.closed.wait_for(|closed| *closed)).await;
                    }
                }
            }
        }
        self.reporter.note(format!("wrote {}", counted(written, noun)));
        match self.queue.dropped() + (rows.len() + self.queue.rows()) as u64 {
            0 => Ok(()),
            lost => {
                let cause = last_error.map_or_else(|| "writing was too slow".into(), |error| error.to_string());
                Err(Error::source(format!("lost {}: {cause}", counted(lost, noun))))
            }
        }
    }

    /// Waits for a scrape, or for half an interval, so that steps are visible within one.
    async fn wait_for_rows(&mut self, interval: Duration) {
        tokio::select! {
            () = sleep(interval / 2) => {}
            // The pause lets the other endpoints' scrapes join the same write.
            () = async { self.queue.hurried().await; sleep((interval / 4).min(Duration::from_millis(250))).await } => {}
            _ = self.closed.wait_for(|closed| *closed) => {}
        }
    }
}
