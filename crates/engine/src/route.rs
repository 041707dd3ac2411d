//! Decides where a query is computed: in this process, on workers, or on a Finelog server.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::FutureExt;

use super::datasource::{Context, Datasource};
use crate::error::{ErrorKind, Result};
use crate::sql::{Rows, Views};
use crate::store::Server;
use crate::time::TimeRange;

/// A query that takes a server longer than this is finished sooner from its samples.
const HEAD_START: Duration = Duration::from_secs(3);

/// A server that was only busy gets another chance after this long.
const MEMORY: Duration = Duration::from_secs(600);

/// The narrowest range that the server lately found too large, so that each panel need not find out again.
#[derive(Debug, Default)]
pub struct Refusals(Mutex<Option<(i64, Instant)>>);

impl Refusals {
    fn covers(&self, scan: TimeRange) -> bool {
        let last = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.is_some_and(|(width, when)| scan.width() >= width && when.elapsed() < MEMORY)
    }

    fn record(&self, scan: TimeRange) {
        if !self.covers(scan) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((scan.width(), Instant::now()));
        }
    }
}

impl Context<'_> {
    pub fn server(&self) -> Option<&Server> {
        self.table.location().server()
    }

    /// Does `work`, which reads `scan`, where it is cheapest: on a server, or else here.
    ///
    /// What is too large for a server is done here, from its samples. What is too large here goes to the workers.
    pub async fn routed<T, F: Future<Output = Result<T>>>(
        &self,
        scan: TimeRange,
        work: impl Fn(Views) -> F,
    ) -> Result<T> {
        let Datasource { settings, refusals, .. } = self.source;
        let (first, second) = match self.server() {
            Some(_) if refusals.covers(scan) => (Views::Native, None),
            Some(_) => (Views::Plain, Some(Views::Native)),
            None if settings.distributes_all => (Views::Plain, None),
            None => (Views::Native, (!settings.workers.addresses.is_empty()).then_some(Views::Plain)),
        };
        match (work(first).await, second) {
            (Err(error), Some(second)) if error.kind() == ErrorKind::TooLarge => {
                if self.server().is_some() {
                    refusals.record(scan);
                    return work(second).await;
                }
                work(second).await.map_err(|failure| match failure.kind() {
                    ErrorKind::Source => failure.within(format_args!("{error}. On the workers")),
                    _ => failure,
                })
            }
            (outcome, _) => outcome,
        }
    }

    /// Runs expanded SQL, within [`Self::routed`].
    pub async fn run(&self, sql: &str, views: Views, inputs: &[(String, RecordBatch)]) -> Result<Rows> {
        match self.server() {
            Some(server) if views == Views::Plain => self.send(server, sql, Some(HEAD_START)).await,
            _ => match self.source.engine.run(sql, views, &self.table, inputs).await {
                Err(error) => Err(self.table.blame(error).boxed().await),
                rows => rows,
            },
        }
    }

    pub async fn send(&self, server: &Server, sql: &str, deadline: Option<Duration>) -> Result<Rows> {
        let reply = server.query(sql, deadline, &self.table.usage).await?;
        let batches = futures::stream::iter(reply.batches.into_iter().map(Ok));
        Rows::collect(reply.schema, batches, &self.source.settings.limits).await
    }
}
