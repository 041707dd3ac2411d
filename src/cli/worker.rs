//! The `worker` command.

use std::path::PathBuf;

use finelog_model::error::{Error, Result};
use finelog_sql::{WorkerServer, WorkerServerSettings};
use tokio::signal::unix::{SignalKind, signal};

use super::certificate::{Certificate, read_pem};

/// Run parts of other machines' queries
///
/// A worker reads the same store as whoever sends it work: a bucket, with the credentials in its own
/// environment, or a directory that is mounted at the same path. It serves only callers that have the
/// token in FINELOG_WORKER_TOKEN.
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Example:
  export FINELOG_WORKER_TOKEN=$(openssl rand -hex 32)
  gpx_finelog worker --listen 127.0.0.1:7701 --allowed-roots /data/finelog &
  gpx_finelog worker --listen 127.0.0.1:7702 --allowed-roots /data/finelog &
  gpx_finelog query --source /data/finelog \
    --workers 127.0.0.1:7701,127.0.0.1:7702 \
    "SELECT name, COUNT(*) FROM telemetry_v1 GROUP BY 1""#)]
pub struct Args {
    /// The host and port to serve on. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS")]
    listen: String,
    /// Read only under these directories, s3:// or gs:// folders [default: wherever a caller asks]
    #[arg(long, value_name = "ROOT,...", value_delimiter = ',', env = "FINELOG_ALLOWED_ROOTS")]
    allowed_roots: Vec<String>,
    /// The memory that all running queries share
    #[arg(long, value_name = "MIB", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    memory_mib: u32,
    /// The memory for the decoded samples of each source, beside --memory-mib
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    cache_mib: u32,
    #[command(flatten)]
    certificate: Certificate,
    /// A certificate authority (PEM) to trust, beside the system's, when calling other workers
    #[arg(long, value_name = "FILE", env = "FINELOG_TLS_CA_CERT")]
    tls_ca_cert: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let settings = WorkerServerSettings {
        listen: args.listen,
        token: std::env::var("FINELOG_WORKER_TOKEN").ok(),
        tls: args.certificate.read()?,
        trusted_certificates: args.tls_ca_cert.as_deref().map(read_pem).transpose()?,
        allowed_roots: args.allowed_roots,
        memory_bytes: (args.memory_mib as usize) << 20,
        cache_bytes: (args.cache_mib as usize) << 20,
    };
    let scheme = args.certificate.scheme();
    let server = WorkerServer::bind(settings).await?;
    // A container's first process ignores signals that it does not handle.
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    super::tell(format_args!("listening on {scheme}://{}", server.address));
    let serving = tokio::spawn(server.serve());
    tokio::select! {
        outcome = serving => return outcome?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    // Winding down would drop tasks while their connections live, and to a caller a dropped task looks finished.
    std::process::exit(0)
}
