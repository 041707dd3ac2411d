//! The one place that decides where a query is computed.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use finelog_model::error::{ErrorKind, Result};
use finelog_model::sync::lock;
use finelog_model::time::TimeRange;
use finelog_sql::Views;

use crate::settings::{Placement, Settings};

/// A query that takes a server longer than this is finished sooner from its samples.
const HEAD_START: Duration = Duration::from_secs(3);

/// A server that was only busy gets another chance after this long.
const REFUSAL_LIFE: Duration = Duration::from_secs(600);

/// A scan of this many takes a few seconds here, and is worth the workers' while. `docs/scaling.md` has the figures.
const MOST_LOCAL_ROWS: i64 = 100_000_000;

/// A metric query reads only its own pages of these rows, and that takes about ten CPU seconds.
const MOST_LOCALLY_FOLDED_ROWS: i64 = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// In this process, natively. SQL that scans more than `most_rows` stored rows is refused as too large.
    Here {
        most_rows: Option<i64>,
    },
    /// In this process, from the views' plain SQL.
    HereInPlainSql,
    Workers,
    /// On the Finelog server, which is to give up after `deadline`.
    Server {
        deadline: Option<Duration>,
    },
}

/// What a piece of work reads, which limits where it can be done. A server gives this process nothing but series.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    /// Only what this process has already: the answers of metric queries, or a view's columns. Deltas may join them.
    OwnResults,
    /// Only the samples in this range.
    Deltas(TimeRange),
    /// Scheduler steps or requests, and perhaps samples. They are too many to fetch unless the server refuses the query.
    Events,
    /// What only this process can work out: the steps in the log's lines, or the times of a serve's nodes.
    Derived,
    /// A stored table, or no table at all.
    Tables,
}

pub struct Router {
    source: Source,
    /// The width of the narrowest range that the server lately found too large, and when. It spares each panel of a
    /// dashboard from finding that out again.
    refusal: Mutex<Option<(i64, Instant)>>,
}

#[derive(Clone, Copy)]
enum Source {
    Server,
    Files { placement: Placement, has_workers: bool },
}

impl Place {
    /// How SQL that runs in this place must spell the views.
    pub fn views(self) -> Views {
        if matches!(self, Self::Here { .. }) { Views::Native } else { Views::Plain }
    }
}

impl Router {
    pub fn new(settings: &Settings, is_server: bool) -> Self {
        let files =
            Source::Files { placement: settings.placement, has_workers: !settings.workers.addresses.is_empty() };
        Self { source: if is_server { Source::Server } else { files }, refusal: Mutex::default() }
    }

    /// Does `work` where it is cheapest, and if it is too large for that place, in the next.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, reads: Reads, work: impl Fn(Place) -> F) -> Result<T> {
        let (first, fallback) = self.places(reads);
        match (work(first).await, fallback) {
            (Err(error), Some(Place::Workers)) if error.kind() == ErrorKind::TooLarge => {
                work(Place::Workers).await.map_err(|failure| match failure.kind() {
                    ErrorKind::Source => failure.within(format_args!("{error}. On the workers")),
                    _ => failure,
                })
            }
            (Err(error), Some(fallback)) if error.kind() == ErrorKind::TooLarge => {
                if let Reads::Deltas(scan) = reads
                    && !self.was_refused(scan)
                {
                    *lock(&self.refusal) = Some((scan.width(), Instant::now()));
                }
                work(fallback).await
            }
            (outcome, _) => outcome,
        }
    }

    /// [`Self::run`] for a metric query whose files hold `rows`. With very many it starts on the workers, if they answer.
    pub async fn run_metric<T, F: Future<Output = Result<T>>>(
        &self,
        reads: Reads,
        rows: i64,
        work: impl Fn(Place) -> F,
    ) -> Result<T> {
        let (here, fallback) = self.places(reads);
        if rows <= MOST_LOCALLY_FOLDED_ROWS || fallback != Some(Place::Workers) {
            return self.run(reads, work).await;
        }
        match work(Place::Workers).await {
            Err(error) if error.kind() == ErrorKind::Source => {
                tracing::warn!("{error}: running the query without workers");
                work(here).await
            }
            outcome => outcome,
        }
    }

    /// Whether everything is computed natively, in this process.
    pub fn stays_here(&self) -> bool {
        self.places(Reads::Tables) == self.places(Reads::Derived)
    }

    /// The place to try first, and the place for work that is too large for it.
    fn places(&self, reads: Reads) -> (Place, Option<Place>) {
        let here = Place::Here { most_rows: None };
        match (self.source, reads) {
            (Source::Server, Reads::OwnResults) | (_, Reads::Derived) => (here, None),
            (Source::Server, Reads::Deltas(scan)) if self.was_refused(scan) => (here, None),
            (Source::Server, Reads::Deltas(_)) => (Place::Server { deadline: Some(HEAD_START) }, Some(here)),
            (Source::Server, Reads::Events) => (Place::Server { deadline: None }, Some(here)),
            (Source::Server, Reads::Tables) => (Place::Server { deadline: None }, None),
            (Source::Files { placement: Placement::PlainSql, .. }, _) => (Place::HereInPlainSql, None),
            (Source::Files { has_workers: false, .. }, _) => (here, None),
            (Source::Files { placement: Placement::Workers, .. }, _) => (Place::Workers, None),
            (Source::Files { placement: Placement::Cheapest, .. }, _) => {
                (Place::Here { most_rows: Some(MOST_LOCAL_ROWS) }, Some(Place::Workers))
            }
        }
    }

    fn was_refused(&self, scan: TimeRange) -> bool {
        let refusal = *lock(&self.refusal);
        refusal.is_some_and(|(width, when)| scan.width() >= width && when.elapsed() < REFUSAL_LIFE)
    }
}

#[cfg(test)]
mod tests {
    use finelog_model::error::Error;

    use super::*;

    const HERE: Place = Place::Here { most_rows: None };

    /// The places that are tried for work that fails everywhere with an error of `kind`.
    async fn tried(router: &Router, reads: Reads, kind: ErrorKind) -> Vec<Place> {
        let tried = Mutex::new(Vec::new());
        let fail = |place| {
            tried.lock().unwrap().push(place);
            std::future::ready(Err::<(), _>(Error::new(kind, "")))
        };
        router.run(reads, fail).await.unwrap_err();
        tried.into_inner().unwrap()
    }

    #[tokio::test]
    async fn a_server_is_not_asked_again_for_a_range_as_wide_as_one_it_refused() {
        let router = Router { source: Source::Server, refusal: Mutex::default() };
        let deltas = |width| Reads::Deltas(TimeRange::new(0, width).unwrap());
        let server = Place::Server { deadline: Some(HEAD_START) };
        assert_eq!(tried(&router, deltas(100), ErrorKind::Source).await, [server]);
        assert_eq!(tried(&router, deltas(100), ErrorKind::TooLarge).await, [server, HERE]);
        assert_eq!(tried(&router, deltas(100), ErrorKind::TooLarge).await, [HERE]);
        assert_eq!(tried(&router, deltas(99), ErrorKind::TooLarge).await, [server, HERE]);
        assert_eq!(tried(&router, Reads::Tables, ErrorKind::TooLarge).await, [Place::Server { deadline: None }]);
    }

    #[tokio::test]
    async fn workers_get_what_is_too_large_by_itself_and_not_what_others_crowd_out() {
        let source = Source::Files { placement: Placement::Cheapest, has_workers: true };
        let (router, first) =
            (Router { source, refusal: Mutex::default() }, Place::Here { most_rows: Some(MOST_LOCAL_ROWS) });
        assert_eq!(tried(&router, Reads::Tables, ErrorKind::TooLarge).await, [first, Place::Workers]);
        assert_eq!(tried(&router, Reads::Tables, ErrorKind::Crowded).await, [first]);
    }

    #[tokio::test]
    async fn a_metric_query_of_very_many_rows_starts_on_the_workers_and_can_do_without_them() {
        let source = Source::Files { placement: Placement::Cheapest, has_workers: true };
        let (router, here) =
            (Router { source, refusal: Mutex::default() }, Place::Here { most_rows: Some(MOST_LOCAL_ROWS) });
        let (deltas, many) = (Reads::Deltas(TimeRange::ALL), MOST_LOCALLY_FOLDED_ROWS + 1);
        let anywhere = |place| std::future::ready(Ok(place));
        assert_eq!(router.run_metric(deltas, many - 1, anywhere).await.unwrap(), here);
        assert_eq!(router.run_metric(deltas, many, anywhere).await.unwrap(), Place::Workers);
        assert_eq!(router.run_metric(Reads::Derived, many, anywhere).await.unwrap(), HERE);
        let only_here = |place| std::future::ready(if place == here { Ok(place) } else { Err(Error::source("down")) });
        assert_eq!(router.run_metric(deltas, many, only_here).await.unwrap(), here);
    }
}
