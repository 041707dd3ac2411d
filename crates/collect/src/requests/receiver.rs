//! Receives OTLP exports of spans on one port, by gRPC and by HTTP.

use std::io::Read;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{Request as HttpRequest, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use finelog_model::error::{Error, Result};
use finelog_model::sync::lock;
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost_otlp::Message;
use tokio::sync::Semaphore;
use tonic_workers::codec::CompressionEncoding;
use tonic_workers::service::Routes;
use tonic_workers::transport::Server;
use tonic_workers::transport::server::TcpIncoming;
use tonic_workers::{Request, Response, Status};

use super::spans;
use crate::queue::Queue;
use crate::replica::Replica;
use crate::report::{Reporter, Trouble, counted};

/// The limit on an export, both as sent and unpacked. An exporter's default batch takes about 300 KiB.
const MAX_BODY_BYTES: usize = 8 << 20;
const CONCURRENT_EXPORTS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(20);

const ROUTE: &str = "/v1/traces";
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
const BUSY: &str = "the collector's queue is full, or it is stopping: send the spans again";

/// A port that is open, and not served yet.
pub struct Listener(TcpIncoming, SocketAddr);

pub struct Receiver {
    replica: Replica,
    queue: Arc<Queue>,
    turns: Semaphore,
    state: Mutex<Intake>,
}

struct Intake {
    is_open: bool,
    has_announced: bool,
    reporter: Reporter,
    trouble: Trouble,
}

impl Listener {
    /// `address` is `HOST:PORT`, or a port of the loopback interface. It may be written as the URL that vLLM is given.
    pub fn bind(address: &str) -> Result<Self> {
        let bare = address.strip_prefix("http://").or(address.strip_prefix("grpc://")).unwrap_or(address);
        let bare = bare.trim_end_matches(ROUTE).trim_matches([':', '/']);
        let full = if bare.parse::<u16>().is_ok() { format!("127.0.0.1:{bare}") } else { bare.to_owned() };
        let resolved = full.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        let resolved = resolved.ok_or_else(|| {
            Error::invalid(format!("--otlp: `{address}` is not an address: write a port such as 4317, or HOST:PORT"))
        })?;
        let cannot = |cause| Error::source(format!("--otlp: cannot listen on {resolved}: {cause}"));
        let incoming = TcpIncoming::bind(resolved).map_err(cannot)?;
        let bound = incoming.local_addr().map_err(cannot)?;
        Ok(Self(incoming, bound))
    }
}

impl Receiver {
    pub fn new(replica: Replica, queue: Arc<Queue>, reporter: &Reporter) -> Arc<Self> {
        let reporter = reporter.about("--otlp");
        let intake = Intake { is_open: true, has_announced: false, trouble: Trouble::new(reporter.clone()), reporter };
        Arc::new(Self { replica, queue, turns: Semaphore::new(CONCURRENT_EXPORTS), state: Mutex::new(intake) })
    }

    pub async fn serve(self: Arc<Self>, Listener(incoming, address): Listener) {
        let reporter = self.intake().reporter.clone();
        reporter.note(format!("listening on {address}"));
        if !address.ip().is_loopback() {
            reporter.warn("whoever can reach this address can add requests to the job");
        }
        let grpc = TraceServiceServer::from_arc(Arc::clone(&self))
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(MAX_BODY_BYTES);
        let routes = Routes::new(grpc)
            .into_axum_router()
            .route(ROUTE, post(by_http).with_state(Arc::clone(&self)))
            .fallback(async || (StatusCode::NOT_FOUND, format!("only spans are received, at {ROUTE}")))
            .layer(from_fn_with_state(self, in_turn));
        let mut server = Server::builder().accept_http1(true).timeout(TIMEOUT);
        if let Err(error) = server.add_routes(routes.into()).serve_with_incoming(incoming).await {
            reporter.warn(format!("no more spans are received: {error}"));
        }
    }

    /// From now on, no export is acknowledged whose rows would miss the last write.
    pub fn close(&self) {
        self.intake().is_open = false;
    }

    /// Queues the export's requests. `None` asks the sender to try again.
    fn accept(&self, export: &ExportTraceServiceRequest) -> Option<ExportTraceServiceResponse> {
        let (rows, flaws): (Vec<_>, Vec<_>) = spans::rows(export, &self.replica).into_iter().partition_result();
        let mut intake = self.intake();
        if !intake.is_open || self.queue.is_crowded() {
            intake.trouble.raise("the queue is full, so senders are asked to try again".into());
            return None;
        }
        if !rows.is_empty() && !std::mem::replace(&mut intake.has_announced, true) {
            intake.reporter.note("received the first request");
        }
        self.queue.push(rows);
        let partial_success = flaws.first().map(|first| {
            intake.trouble.raise(format!("left out {}: {first}", counted(flaws.len() as u64, "span")));
            ExportTracePartialSuccess { rejected_spans: flaws.len() as i64, error_message: first.to_string() }
        });
        if partial_success.is_none() {
            intake.trouble.clear("spans are received again");
        }
        Some(ExportTraceServiceResponse { partial_success })
    }

    fn intake(&self) -> std::sync::MutexGuard<'_, Intake> {
        lock(&self.state)
    }
}

#[tonic_workers::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.accept(request.get_ref()).map(Response::new).ok_or_else(|| Status::unavailable(BUSY))
    }
}

/// Bounds the bodies that are in memory at once, and reports the exports that gRPC's own checks refuse.
async fn in_turn(State(receiver): State<Arc<Receiver>>, request: HttpRequest, next: Next) -> HttpResponse {
    let _turn = receiver.turns.acquire().await;
    let response = next.run(request).await;
    if let Some(status) = Status::from_header_map(response.headers()).filter(|status| status.message() != BUSY) {
        receiver.intake().trouble.raise(format!("refused an export: {}", status.message()));
    }
    response
}

async fn by_http(State(receiver): State<Arc<Receiver>>, request: HttpRequest) -> HttpResponse {
    let (is_json, export) = match read(request).await {
        Ok(read) => read,
        Err((status, message)) => {
            receiver.intake().trouble.raise(format!("refused an export: {message}"));
            return (status, message).into_response();
        }
    };
    match receiver.accept(&export) {
        None => (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "2")], BUSY).into_response(),
        Some(reply) if is_json => {
            ([(CONTENT_TYPE, JSON)], serde_json::to_vec(&reply).unwrap_or_default()).into_response()
        }
        Some(reply) => ([(CONTENT_TYPE, PROTOBUF)], reply.encode_to_vec()).into_response(),
    }
}

/// The export, and whether it came as JSON.
async fn read(request: HttpRequest) -> Result<(bool, ExportTraceServiceRequest), (StatusCode, String)> {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("").to_lowercase();
    let (media_type, encoding) = (header(CONTENT_TYPE), header(CONTENT_ENCODING));
    let is_json = media_type.starts_with(JSON);
    if !(is_json || media_type.starts_with(PROTOBUF)) || !["", "identity", "gzip"].contains(&encoding.as_str()) {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("send {PROTOBUF} or {JSON}, plain or gzipped")));
    }
    let too_large = || {
        let limit = MAX_BODY_BYTES >> 20;
        (StatusCode::PAYLOAD_TOO_LARGE, format!("the export is over the limit of {limit} MiB: send smaller batches"))
    };
    let damaged = |cause: &dyn std::fmt::Display| {
        (StatusCode::BAD_REQUEST, format!("the OTLP export is cut short or damaged: {cause}"))
    };
    let mut body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|error| {
        let error = error.into_inner();
        if error.is::<http_body_util::LengthLimitError>() { too_large() } else { damaged(&error) }
    })?;
    if encoding == "gzip" {
        let mut unpacked = Vec::new();
        let mut unpacker = MultiGzDecoder::new(&body[..]).take(MAX_BODY_BYTES as u64 + 1);
        if unpacker.read_to_end(&mut unpacked).map_err(|cause| damaged(&cause))? > MAX_BODY_BYTES {
            return Err(too_large());
        }
        body = unpacked.into();
    }
    let export = match is_json {
        true => serde_json::from_slice(&body).map_err(|cause| damaged(&cause))?,
        false => spans::decode(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?,
    };
    Ok((is_json, export))
}
