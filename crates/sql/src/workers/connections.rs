//! One lasting connection to each worker.

use std::task::{Context, Poll};
use std::time::Duration;

use datafusion_distributed::WorkerChannel;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use finelog_model::error::{Error, Result};
use tonic_workers::body::Body;
use tonic_workers::codegen::Service;
use tonic_workers::codegen::http::{Request, header};
use tonic_workers::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use url::Url;

use super::address::show;
use super::fault::innermost;
use super::network;
use super::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A machine that loses power or its network closes no connection. Only unanswered pings tell.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);
pub const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// HTTP/2's largest. All tasks share a connection, and those that wait must not use up its window.
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

pub struct Connections {
    token: Token,
    /// PEM certificates to trust beside the system's.
    trusted: Option<Certificate>,
    channels: moka::sync::Cache<Url, Channel>,
}

impl Connections {
    pub fn new(token: Token, trusted_certificates: Option<&str>) -> Self {
        let channels = moka::sync::Cache::builder().max_capacity(4096).time_to_idle(Duration::from_secs(600)).build();
        Self { token, trusted: trusted_certificates.map(Certificate::from_pem), channels }
    }

    /// It connects at its first call, and again after the connection breaks.
    pub fn client(&self, address: &Url) -> Result<Box<dyn WorkerChannel>> {
        let _on_network_threads = network::threads()?.enter();
        let channel = self.channels.try_get_with_by_ref(address, || self.endpoint(address).map(|to| to.connect_lazy()));
        let channel = channel.map_err(|error| {
            Error::source(format!("cannot connect to the worker {}: {}", show(address), innermost(&*error)))
        })?;
        Ok(create_worker_client(BoxCloneSyncChannel::new(Authorized { channel, token: self.token.clone() })))
    }

    fn endpoint(&self, address: &Url) -> Result<Endpoint, tonic_workers::transport::Error> {
        let endpoint = Endpoint::from_shared(address.to_string())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if address.scheme() != "https" {
            return Ok(endpoint);
        }
        let tls = ClientTlsConfig::new().ca_certificates(self.trusted.clone());
        // A bare container has no roots of its own.
        endpoint.clone().tls_config(tls.clone().with_native_roots()).or_else(|_| endpoint.tls_config(tls))
    }
}

/// Adds the token to every request.
#[derive(Clone)]
struct Authorized {
    channel: Channel,
    token: Token,
}

impl Service<Request<Body>> for Authorized {
    type Response = <Channel as Service<Request<Body>>>::Response;
    type Error = <Channel as Service<Request<Body>>>::Error;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().insert(header::AUTHORIZATION, self.token.authorization());
        self.channel.call(request)
    }
}
