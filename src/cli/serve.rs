//! The `serve` command.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use finelog_engine::Datasource;
use finelog_model::error::{ErrorKind, Result};

use super::certificate::Certificate;
use super::collect::interruption;
use super::source::{NoRange, SourceArgs};
use super::tell;
use super::trust::secret;
use crate::http::{Server, ServerSettings, TOKEN_VARIABLE, viewer};

/// Serve Prometheus's read API and the dashboards over HTTP
///
/// Grafana's Prometheus data source, Perses, KEDA and promtool can then read the store. Nothing can be
/// changed through it. On any address but loopback it needs a token in FINELOG_SERVE_TOKEN, which clients
/// send as a bearer token or as a password.
#[derive(Debug, clap::Args)]
#[command(
    mut_arg("limit", |limit| limit.help(
        "Set a limit, such as memoryMiB=8192 or timeoutSeconds=120 [default: 1 GiB of memory, 60 s for a query, 100,000 series]"
    )),
    after_help = "Examples:
  gpx_finelog serve --source /tmp/demo --open
  curl 127.0.0.1:9464/api/v1/query -d query=vllm:num_requests_running

  export FINELOG_SERVE_TOKEN=$(openssl rand -hex 32)
  gpx_finelog serve --source s3://telemetry/finelog --listen 0.0.0.0:9464 \\
    --tls-cert chain.pem --tls-key key.pem"
)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs<NoRange>,
    /// The host and port to serve on. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9464")]
    listen: String,
    #[command(flatten)]
    certificate: Certificate,
    /// The plugin's folder, which holds the viewer's pages [default: this program's own folder]
    #[arg(long, value_name = "DIR")]
    pages: Option<PathBuf>,
    /// Open the dashboards in a browser
    #[arg(long)]
    open: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let source_settings = args.source.server_settings()?;
    let settings = ServerSettings {
        listen: args.listen,
        token: secret(TOKEN_VARIABLE),
        tls: args.certificate.read()?,
        pages: args.pages,
        query_timeout: source_settings.limits.timeout,
    };
    let (in_clear, location) = (settings.tls.is_none(), source_settings.source.clone());
    let source = Arc::new(Datasource::open(source_settings)?);
    let server = Server::bind(Arc::clone(&source), settings).await?;
    let stop = interruption()?;
    tokio::pin!(stop);
    let contents = tokio::select! {
        contents = describe(&source, &location) => contents?,
        () = &mut stop => return Ok(()),
    };
    let scheme = args.certificate.scheme();
    tell(format_args!("listening on {scheme}://{}", server.address));
    tell(contents);
    if in_clear && !server.address.ip().is_loopback() {
        tell("warning: the token and the answers cross the network unencrypted: add --tls-cert and --tls-key");
    }
    if args.open {
        viewer::open_in_browser(&format!("{scheme}://{}", reachable(server.address)));
    }
    server.serve(stop).await;
    Ok(())
}

/// Says what the source holds, or fails if it cannot be read.
///
/// A directory that a collector has yet to fill, or a store that is too large or too slow to look over, is only warned of.
async fn describe(source: &Datasource, location: &str) -> Result<String> {
    match source.check_health().await {
        Ok(contents) => Ok(contents),
        Err(error)
            if matches!(error.kind(), ErrorKind::Limit | ErrorKind::TooLarge | ErrorKind::Timeout)
                || Path::new(location).is_dir() =>
        {
            Ok(format!("warning: {error}"))
        }
        Err(error) => Err(error.within("cannot open the source")),
    }
}

/// A browser cannot open 0.0.0.0.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
