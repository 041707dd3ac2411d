//! Accepts clients, and speaks HTTP/1.1 with each.

use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::socket::Socket;

/// Further clients wait. Many systems allow a process 1,024 open files, and queries need some of those.
const MAX_CONNECTIONS: usize = 512;

/// The size of a request's line and headers together.
const MAX_HEAD_BYTES: usize = 128 << 10;

/// How long the requests under way may take once the server is told to stop.
const GRACE: Duration = Duration::from_secs(5);

/// How long to wait when a client cannot be accepted, which is usually for want of file descriptors.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router, stop: impl Future<Output = ()>) {
    let (mut clients, stopping) = (JoinSet::new(), CancellationToken::new());
    tokio::pin!(stop);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    clients.spawn(serve_client(Socket::new(stream), tls.clone(), routes.clone(), stopping.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            },
        }
    }
    drop(listener);
    stopping.cancel();
    let _ = timeout(GRACE, async { while clients.join_next().await.is_some() {} }).await;
}

/// A client's faults end its connection, and are not logged: anyone who can connect could fill the log with them.
async fn serve_client(socket: Socket, tls: Option<TlsAcceptor>, routes: Router, stopping: CancellationToken) {
    match tls {
        None => converse(socket, routes, stopping).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(socket)).await {
                converse(stream, routes, stopping).await;
            }
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    stopping: CancellationToken,
) {
    let mut http = Builder::new(TokioExecutor::new()).http1_only();
    // Without half-closing, the end of the client's stream drops its request's future, which cancels the query.
    http.http1().half_close(false).timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    tokio::pin!(connection);
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
