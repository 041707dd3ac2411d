//! What can go wrong on a worker or on the way to it, in a form that survives the network.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::DataFusionError;
use finelog_model::error::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use tonic_workers::{Code, Status};
use url::Url;

use super::address::show;

/// Only an error's text crosses the network, and operators on the way add to it.
const MARK: &str = "finelog-fault:";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    /// Unknown to the worker itself, so whoever called it fills this in.
    worker: Option<String>,
    detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The worker cannot be reached, so the others may succeed without it.
    Lost,
    /// The plan has an operator without a serialized form, so only the coordinator can run it.
    Unsendable,
    Invalid,
    Source,
    Vanished,
    Limit,
    Internal,
}

impl Fault {
    pub fn new(cause: Cause, worker: &Url, detail: impl Into<String>) -> Self {
        Self { cause, worker: Some(show(worker)), detail: detail.into() }
    }

    /// The fault behind an error in a call to `worker`. `None` if the SQL itself failed.
    pub fn of_call(worker: &Url, error: &DataFusionError) -> Option<Self> {
        if let Some(carried) = Self::carried_by(error) {
            return Some(Self { worker: carried.worker.or_else(|| Some(show(worker))), ..carried });
        }
        let (cause, detail) = match (find::<Status>(error), error.find_root()) {
            (Some(status), _) if status.code() == Code::Unauthenticated => (
                Cause::Invalid,
                "it refused the token: give it the same FINELOG_WORKER_TOKEN, or workerToken in Grafana".to_owned(),
            ),
            (Some(status), _) => {
                let reason = std::error::Error::source(status).map_or_else(|| status.message().to_owned(), innermost);
                (Cause::Lost, format!("no connection ({reason})"))
            }
            (None, DataFusionError::ResourcesExhausted(_)) => (
                Cause::Limit,
                "the query needs more than its memory limit: narrow the time range, filter by name and job, add workers, or raise --memory-mib"
                    .to_owned(),
            ),
            (None, _) => return None,
        };
        Some(Self::new(cause, worker, detail))
    }

    /// Tells a worker that the coordinator can reach from one that its peers cannot.
    pub fn seen_by_peer(self) -> Self {
        const NOTE: &str = ", as seen from another worker";
        if self.cause != Cause::Lost || self.detail.ends_with(NOTE) {
            return self;
        }
        Self { detail: self.detail + NOTE, ..self }
    }

    fn carried_by(error: &DataFusionError) -> Option<Self> {
        let text = error.to_string();
        let (encoded, _) = text.split_once(MARK)?.1.split_once(';')?;
        serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()
    }

    pub fn carried(&self) -> DataFusionError {
        let json = serde_json::to_vec(self).unwrap_or_default();
        DataFusionError::Execution(format!("{MARK}{};", BASE64_STANDARD.encode(json)))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let cause = match error.kind() {
            ErrorKind::Invalid => Cause::Invalid,
            ErrorKind::Vanished => Cause::Vanished,
            ErrorKind::Limit | ErrorKind::TooLarge | ErrorKind::Crowded => Cause::Limit,
            ErrorKind::Internal => Cause::Internal,
            _ => Cause::Source,
        };
        Self { cause, worker: None, detail: error.to_string() }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault.cause {
            Cause::Invalid => ErrorKind::Invalid,
            Cause::Vanished => ErrorKind::Vanished,
            Cause::Limit => ErrorKind::Limit,
            Cause::Lost | Cause::Source => ErrorKind::Source,
            Cause::Unsendable | Cause::Internal => ErrorKind::Internal,
        };
        let error = Self::new(kind, fault.detail);
        fault.worker.map_or(error.clone(), |worker| error.within(format!("worker {worker}")))
    }
}

/// The first error of type `E` among `error` and its causes.
pub fn find<E: std::error::Error + 'static>(error: &DataFusionError) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// A transport's outer errors say only "transport error".
pub fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source())
}
