//! A worker: serves the tasks of any coordinator that has the token.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use finelog_model::budget::{Budget, MemoryPool};
use finelog_model::error::{Error, Result};
use finelog_model::limits::Limits;
use finelog_series::{Decoding, SeriesCache};
use finelog_store::{Access, Allowed, Location, Store};
use object_store::memory::InMemory;
use tokio::net::TcpListener;
use tonic_workers::service::interceptor::InterceptedService;
use tonic_workers::transport::server::{Router, TcpIncoming};
use tonic_workers::transport::{self, Identity, ServerTlsConfig};
use tonic_workers::{Request, Status};

use super::connections::{Connections, PING_INTERVAL, PING_TIMEOUT};
use super::fault::{Fault, innermost};
use super::native::{Host, StageCodec};
use super::network::{self, HandOver};
use super::protocol::{SOURCE_HEADER, VERSION};
use super::task;
use super::token::Token;
use super::watched_calls::{Caller, Watch};
use crate::memory::BudgetPool;
use crate::session::{runtime, with_functions};

/// How many stores keep their caches, and in how many bytes each keeps its footers.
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
    /// For the decoded samples of each store.
    pub cache_bytes: usize,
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
            hosts: moka::sync::Cache::new(STORES),
            memory: MemoryPool::new(settings.memory_bytes),
            limits: Limits {
                memory_bytes: settings.memory_bytes,
                cache_bytes: settings.cache_bytes,
                ..Limits::default()
            },
        });
        let session = move |task: WorkerQueryContext| {
            let sessions = Arc::clone(&sessions);
            // Opening a store and checking its path call the file system.
            let opened = tokio::task::spawn_blocking(move || sessions.open(task));
            async move {
                opened.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| Fault::from(error).carried())
            }
        };
        let worker =
            Worker::from_session_builder(session).with_version(format!("{VERSION} {}", finelog_model::limits::cores()));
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
    hosts: moka::sync::Cache<String, Arc<Host>>,
    memory: Arc<MemoryPool>,
    /// Only those of memory and of the cache apply.
    limits: Limits,
}

impl Sessions {
    fn open(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let source = task.headers.get(SOURCE_HEADER).and_then(|source| BASE64_STANDARD.decode(source).ok());
        let source = source.and_then(|source| String::from_utf8(source).ok());
        let host = self.host(&source.ok_or_else(|| Error::invalid("the task names no source"))?)?;
        let store = Arc::clone(&host.store);
        let prepare = move |received: WorkerPlanRewriteEvent| -> Result<_, DataFusionError> {
            task::prepare(received.plan, &store).map(WorkerPlanRewriteEventResponse::new)
        };
        let watch = Watch { connections: Arc::clone(&self.peers), caller: Caller::Worker };
        let runtime = runtime(Arc::new(BudgetPool::without_headroom(&Budget::new(self.limits.clone(), &self.memory))))?;
        // Scans read through the store. Nothing else in a plan gets a way to the disk.
        runtime.register_object_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(InMemory::new()));
        let mut session = task.builder.with_runtime_env(runtime);
        session.config().get_or_insert_default().set_extension(host);
        with_functions(
            session
                .with_distributed_user_codec(StageCodec)
                .with_distributed_channel_resolver(watch)
                .with_distributed_worker_plan_rewrite_handler(prepare),
        )
    }

    fn host(&self, source: &str) -> Result<Arc<Host>> {
        let new = || {
            Ok(Arc::new(Host {
                store: Store::new(open(source)?, None, FOOTER_BYTES),
                cache: SeriesCache::new(self.limits.cache_bytes, Decoding::default()),
                memory: Arc::clone(&self.memory),
                memory_bytes: self.limits.memory_bytes,
            }))
        };
        let host = self.hosts.try_get_with_by_ref(source, new).map_err(Arc::<Error>::unwrap_or_clone)?;
        // Checked for every task, because a link can come to point elsewhere.
        if self.roots.is_empty() || self.roots.iter().any(|root| host.store.location().is_within(root)) {
            return Ok(host);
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
