//! Finds the workers that answer, runs a query on them, and retries when one is lost.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion_distributed::GetWorkerInfoRequest;
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::sync::lock;
use finelog_store::Location;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use url::Url;

use super::address::{parse_address, show};
use super::connections::Connections;
use super::fault::{Cause, Fault};
use super::protocol::VERSION;
use super::stages::Distribution;
use super::token::Token;
use super::watched_calls::{Caller, Watch};

/// A query that itself brings down a worker must not go on to bring down the rest.
const ATTEMPTS: usize = 2;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the workers are.
#[derive(Clone, Default)]
pub struct WorkerSettings {
    pub addresses: Vec<String>,
    pub token: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub trusted_certificates: Option<String>,
}

pub struct Workers {
    addresses: Vec<Url>,
    connections: Arc<Connections>,
    /// The workers that have not answered since the last warning about them.
    absent: Mutex<HashSet<Url>>,
}

impl Workers {
    /// `None` if the settings name no worker.
    pub fn new(settings: &WorkerSettings) -> Result<Option<Self>> {
        if settings.addresses.is_empty() {
            return Ok(None);
        }
        let addresses: Vec<Url> = settings.addresses.iter().map(|text| parse_address(text)).try_collect()?;
        let token = Token::new(settings.token.as_deref())?;
        Ok(Some(Self {
            addresses: addresses.into_iter().unique().collect(),
            connections: Arc::new(Connections::new(token, settings.trusted_certificates.as_deref())),
            absent: Mutex::default(),
        }))
    }

    /// How many workers there are. An error unless every one answers.
    pub async fn check(&self) -> Result<usize> {
        let greetings = join_all(self.addresses.iter().map(|address| self.greet(address))).await;
        Ok(greetings.into_iter().collect::<Result<Vec<_>, _>>()?.len())
    }

    /// Runs `query` on the workers, or without them if its plan cannot be sent.
    pub async fn run<'a, T>(
        &self,
        source: &Location,
        budget: &Budget,
        query: impl Fn(Option<Distribution>) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            let (workers, cores) = self.present().await?;
            let (faults, mut reported) = tokio::sync::mpsc::unbounded_channel();
            let caller = Caller::Coordinator { faults, budget: budget.clone() };
            let watch = Watch { connections: Arc::clone(&self.connections), caller };
            let distribution = Distribution { workers, cores, source: source.to_string(), watch };
            let fault = tokio::select! {
                Some(fault) = reported.recv() => fault,
                outcome = query(Some(distribution)) => match outcome {
                    Ok(answer) => return Ok(answer),
                    Err(error) => reported.try_recv().map_err(|_| error)?,
                },
            };
            attempts += 1;
            match fault.cause {
                Cause::Lost if attempts < ATTEMPTS => tracing::warn!("{}: running the query again", Error::from(fault)),
                Cause::Unsendable => {
                    tracing::warn!("{}: running the query without workers", Error::from(fault));
                    return query(None).await;
                }
                _ => return Err(fault.into()),
            }
        }
    }

    /// The workers that answer now, and the fewest cores that one of them has.
    async fn present(&self) -> Result<(Vec<Url>, usize)> {
        let greetings = join_all(self.addresses.iter().map(|address| self.greet(address))).await;
        let (mut present, mut cores, mut lost) = (Vec::new(), usize::MAX, Vec::new());
        for (address, greeting) in self.addresses.iter().cloned().zip(greetings) {
            match greeting {
                Ok(own_cores) => {
                    present.push(address);
                    cores = cores.min(own_cores);
                }
                Err(fault) if fault.cause == Cause::Lost => lost.push((address, Error::from(fault))),
                Err(fault) => return Err(fault.into()),
            }
        }
        if present.is_empty() {
            let reasons = lost.iter().map(|(_, error)| error).join("; ");
            return Err(Error::source(format!("no worker answers: {reasons}")));
        }
        let mut absent = lock(&self.absent);
        for address in &present {
            if absent.remove(address) {
                tracing::info!("worker {} is back", show(address));
            }
        }
        for (address, error) in lost {
            if absent.insert(address) {
                tracing::warn!("{error}: going on without it");
            }
        }
        Ok((present, cores))
    }

    /// The worker's number of cores.
    async fn greet(&self, address: &Url) -> Result<usize, Fault> {
        let fault = |cause, detail| Fault::new(cause, address, detail);
        let mut client = self.connections.client(address)?;
        let greeting = tokio::time::timeout(GREETING_TIMEOUT, client.get_worker_info(GetWorkerInfoRequest {}))
            .await
            .map_err(|_| fault(Cause::Lost, format!("no answer in {} s", GREETING_TIMEOUT.as_secs())))?
            .map_err(|error| Fault::of_call(address, &error).unwrap_or(fault(Cause::Source, error.to_string())))?
            .version;
        let (version, cores) = greeting.split_once(' ').unwrap_or((&greeting, ""));
        cores.parse().ok().filter(|_| version == VERSION).ok_or_else(|| {
            fault(
                Cause::Invalid,
                format!("it runs version `{version}`, and this is {VERSION}: use one release for all"),
            )
        })
    }
}
