//! The plugin's process as Grafana sees it: the handshake, and the gRPC services.

mod controller;
mod data;
mod diagnostics;
mod instances;
mod operator;
mod resource;
mod tls;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use finelog_model::error::{Error, Result};
use grafana_plugin_sdk::pluginv2::data_server::DataServer;
use grafana_plugin_sdk::pluginv2::diagnostics_server::DiagnosticsServer;
use grafana_plugin_sdk::pluginv2::resource_server::ResourceServer;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tracing_subscriber::prelude::*;

const MAX_REQUEST_BYTES: usize = 64 << 20;

/// Grafana sets this variable, and passes no arguments.
pub fn launched_us() -> bool {
    std::env::var_os("grafana_plugin_type").is_some_and(|kind| kind == "datasource") && std::env::args_os().len() == 1
}

#[derive(Debug, Default)]
struct Plugin {
    instances: instances::Instances,
    metrics: diagnostics::Metrics,
}

pub async fn serve() -> Result<()> {
    let level = tracing_subscriber::EnvFilter::new("warn,finelog=info");
    tracing_subscriber::registry().with(grafana_plugin_sdk::backend::layer()).with(level).init();
    let failed = |what: &'static str| move |error: std::io::Error| Error::source(format!("cannot {what}: {error}"));

    // Settings arrive inside requests, so whoever can connect can read files: only our own user may.
    let parent = std::env::var_os("PLUGIN_UNIX_SOCKET_DIR").filter(|dir| !dir.is_empty());
    let folder = tempfile::Builder::new()
        .prefix("finelog")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(parent.map_or_else(std::env::temp_dir, Into::into))
        .map_err(failed("make a directory for the plugin's socket"))?;
    let socket = folder.path().join("sock");
    let connections =
        UnixListenerStream::new(UnixListener::bind(&socket).map_err(failed("listen on the plugin's socket"))?);
    let host_certificate = std::env::var("PLUGIN_CLIENT_CERT").ok().filter(|pem| !pem.is_empty());
    let tls = host_certificate.map(|pem| tls::MutualTls::new(&pem)).transpose()?;

    let (mut reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("plugin", ServingStatus::Serving).await;
    let (plugin, controller) = (Arc::new(Plugin::default()), controller::Controller::default());
    let router = Server::builder()
        .add_service(health)
        .add_service(controller.clone())
        .add_service(DataServer::from_arc(Arc::clone(&plugin)).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(ResourceServer::from_arc(Arc::clone(&plugin)).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(DiagnosticsServer::from_arc(plugin));
    let mut terminate = signal(SignalKind::terminate()).map_err(failed("handle signals"))?;
    // Ctrl-C reaches Grafana's whole process group, and it is for Grafana to stop its plugins.
    let _interrupt = signal(SignalKind::interrupt()).map_err(failed("handle signals"))?;

    let certificate = tls.as_ref().map_or_else(String::new, |tls| format!("|{}", tls.certificate()));
    writeln!(std::io::stdout(), "1|2|unix|{}|grpc{certificate}", socket.display())
        .map_err(failed("write the handshake"))?;
    let serving = async {
        match tls {
            Some(tls) => router.serve_with_incoming(tls.accept(connections)).await,
            None => router.serve_with_incoming(connections).await,
        }
    };
    tokio::select! {
        outcome = serving => outcome.map_err(Error::internal),
        () = controller.stopped() => Ok(()),
        () = orphaned() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Resolves if Grafana dies without stopping us.
async fn orphaned() {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
