//! The HTTP door: Prometheus's read API and the viewer, behind one guard.
//!
//! `connections` accepts clients and limits their time. `guard` decides which of their requests reach a route.

mod api;
mod connections;
mod failure;
mod guard;
mod origin;
mod socket;
mod tls;
mod token;
pub mod viewer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use finelog_engine::Datasource;
use finelog_model::error::{Error, Result};
use tokio::net::{TcpListener, lookup_host};
use tokio_rustls::TlsAcceptor;

use self::guard::Guard;
use self::token::Token;

pub const TOKEN_VARIABLE: &str = "FINELOG_SERVE_TOKEN";

/// How long a client may take over a handshake, the head of a request or its body, and how long it may stop reading.
///
/// It also ends idle connections. A client that polls at just this interval would often send its request as the
/// connection closes, so it is none of the usual intervals.
const PATIENCE: Duration = Duration::from_secs(20);

/// Not `Debug`: it holds secrets.
pub struct ServerSettings {
    pub listen: String,
    pub token: Option<String>,
    /// The certificate chain and its private key, in PEM.
    pub tls: Option<(String, String)>,
    /// The folder that holds the viewer's pages, if it is not the program's own.
    pub pages: Option<PathBuf>,
    /// The data source's limit on the time of one query.
    pub query_timeout: Duration,
}

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
}

impl Server {
    pub async fn bind(source: Arc<Datasource>, settings: ServerSettings) -> Result<Self> {
        let ServerSettings { listen, token, tls, pages, query_timeout } = settings;
        let failed = |error| Error::invalid(format!("cannot listen on `{listen}`: {error}"));
        let candidates: Vec<SocketAddr> = lookup_host(&listen).await.map_err(failed)?.collect();
        let on_loopback = candidates.iter().all(|address| address.ip().is_loopback());
        if !on_loopback && token.is_none() {
            return Err(Error::invalid(format!(
                "other machines can reach `{listen}`, so it needs a token: set {TOKEN_VARIABLE}, or listen on 127.0.0.1"
            )));
        }
        let guard = Guard { on_loopback, token: token.as_deref().map(Token::new).transpose()?, query_timeout };
        let tls = tls.map(|(chain, key)| tls::acceptor(&chain, &key)).transpose()?;
        let routes = guard.around(api::routes(Arc::clone(&source)).merge(viewer::routes(source, pages)?));
        let listener = TcpListener::bind(candidates.as_slice()).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, tls, routes })
    }

    /// Answers requests until `stop` ends, and then gives those under way a moment to finish.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        connections::serve(self.listener, self.tls, self.routes, stop).await;
    }
}
