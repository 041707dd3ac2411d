//! A worker: serves the tasks of any coordinator that has the token.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use finelog_model::error::{Error, Result};
use finelog_store::{Access, Allowed, Location, Store};
use object_store::memory::InMemory;
use tokio::net::TcpListener;
use tonic_workers::service::interceptor::InterceptedService;
use tonic_workers::transport::server::{Router, TcpIncoming};
use tonic_workers::transport::{self, Identity, ServerTlsConfig};
use tonic_workers::{Request, Status};

use super::connections::{Connections, PING_INTERVAL, PING_TIMEOUT};
use super::fault::{Fault, innermost};
use super::network::{self, HandOver};
use super::protocol::{SOURCE_HEADER, VERSION};
use super::task;
use super::token::Token;
use super::watched_calls::{Caller, Watch};
use crate::session::{runtime, with_functions};

/// How many stores keep their footers cached, and in how many bytes each.
const STORES: u64 = 8;
const FOOTER_BYTES: usize = 256 << 20;

/// A query that meets its LIMIT, or is abandoned, cancels all its calls at once. h2 allows 20 by default.
const CANCELLED_CALLS: usize = 100_000;

pub struct WorkerServerSettings {
    pub listen: String,
    pub token: Option<String>,
    /// The certificate chain and its private key, in PEM.
    pub tls: Option<(String, String)>,
    /// PEM certificates to trust beside the system's, in calls to other workers.
    pub trusted_certificates: Option<String>,
    /// Directories and folders in buckets. Without any, a task may name any source.
    pub allowed_roots: Vec<String>,
    pub memory_bytes: usize,
}

pub struct WorkerServer {
    pub address: SocketAddr,
    router: Router,
    listener: TcpListener,
}

impl WorkerServer {
    pub async fn bind(settings: WorkerServerSettings) -> Result<Self> {
        let token = Token::new(settings.token.as_deref())?;
        let roots =
            settings.allowed_roots.iter().map(|root| open(root).map_err(|error| error.within("--allowed-roots")));
        let sessions = Arc::new(Sessions {
            roots: roots.collect::<Result<_>>()?,
            peers: Arc::new(Connections::new(token.clone(), settings.trusted_certificates.as_deref())),
            stores: moka::sync::Cache::new(STORES),
        });
        let runtime = runtime(Arc::new(GreedyMemoryPool::new(settings.memory_bytes)))?;
        // Scans read through the store. Nothing else in a plan gets a way to the disk.
        runtime.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(InMemory::new()));
        let session = move |task: WorkerQueryContext| {
            let sessions = Arc::clone(&sessions);
            // Opening a store and checking its path call the file system.
            let opened = tokio::task::spawn_blocking(move || sessions.open(task));
            async move {
                opened.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| Fault::from(error).carried())
            }
        };
        let worker = Worker::from_session_builder(session)
            .with_runtime_env(runtime)
            .with_version(format!("{VERSION} {}", finelog_model::limits::cores()));
        let admit = move |request: Request<()>| match request.metadata().get("authorization") {
            Some(authorization) if token.admits(authorization.as_encoded_bytes()) => Ok(request),
            _ => Err(Status::unauthenticated("wrong or missing token")),
        };

        let mut server = transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .http2_max_pending_accept_reset_streams(Some(CANCELLED_CALLS));
        if let Some((certificate, key)) = settings.tls {
            server = server.tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificate, key))).map_err(
                |error| Error::invalid(format!("cannot use the TLS certificate and key: {}", innermost(&error))),
            )?;
        }
        let service = HandOver { service: worker.into_worker_server(), computing: tokio::runtime::Handle::current() };
        let router = server.add_service(InterceptedService::new(service, admit));
        let failed = |error| Error::invalid(format!("cannot listen on `{}`: {error}", settings.listen));
        let listener = network::threads()?.spawn(TcpListener::bind(settings.listen.clone())).await?.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, router, listener })
    }

    pub async fn serve(self) -> Result<()> {
        let incoming = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        network::threads()?
            .spawn(self.router.serve_with_incoming(incoming))
            .await?
            .map_err(|error| Error::internal(innermost(&error)))
    }
}

/// What the tasks of all queries share.
struct Sessions {
    roots: Vec<Location>,
    peers: Arc<Connections>,
    stores: moka::sync::Cache<String, Arc<Store>>,
}

impl Sessions {
    fn open(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let source = task.headers.get(SOURCE_HEADER).and_then(|source| BASE64_STANDARD.decode(source).ok());
        let source = source.and_then(|source| String::from_utf8(source).ok());
        let store = self.store(&source.ok_or_else(|| Error::invalid("the task names no source"))?)?;
        let prepare = move |received: WorkerPlanRewriteEvent| -> Result<_, DataFusionError> {
            task::prepare(received.plan, &store).map(WorkerPlanRewriteEventResponse::new)
        };
        let watch = Watch { connections: Arc::clone(&self.peers), caller: Caller::Worker };
        with_functions(
            task.builder.with_distributed_channel_resolver(watch).with_distributed_worker_plan_rewrite_handler(prepare),
        )
    }

    fn store(&self, source: &str) -> Result<Arc<Store>> {
        let store = self.stores.try_get_with_by_ref(source, || Ok(Store::new(open(source)?, None, FOOTER_BYTES)));
        let store = store.map_err(Arc::<Error>::unwrap_or_clone)?;
        // Checked for every task, because a link can come to point elsewhere.
        if self.roots.is_empty() || self.roots.iter().any(|root| store.location().is_within(root)) {
            return Ok(store);
        }
        Err(Error::invalid(format!("{source} is missing there, or is not under its --allowed-roots")))
    }
}

/// A bucket's credentials and endpoint are the worker's own, and never the caller's.
fn open(source: &str) -> Result<Location> {
    let location = Location::open(source, &Access::default(), &Allowed::default())?;
    if source.is_empty() || location.server().is_some() {
        return Err(Error::invalid(format!("`{source}` is not a directory or a bucket")));
    }
    Ok(location)
}
