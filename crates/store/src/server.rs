//! A client for the two read calls of a Finelog server: `Query` and `ListNamespaces`.

use std::sync::OnceLock;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use arrow::ipc::reader::StreamReader;
use bytes::{Bytes, BytesMut};
use finelog_model::budget::{Budget, Counted, Reservation};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::quote::identifier;
use itertools::Itertools;
use prost::Message;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde::Deserialize;

use super::access::{Redactor, parse_address};
use super::schema::{DeclaredSchema, TELEMETRY_TABLE, VLLM_TABLE, as_milliseconds};
use super::{Access, Allowed, http};

const SERVICE: &str = "finelog.stats.StatsService";

/// Twice what Finelog sends at most.
const MAX_REPLY_BYTES: usize = 128 << 20;

#[derive(Debug)]
pub struct ServerClient {
    base: String,
    client: reqwest::Client,
    /// Marked as sensitive, so `Debug` hides them.
    credentials: HeaderMap,
    redactor: Redactor,
    /// Once vLLM's own table has rows, it stays the default.
    has_vllm_rows: OnceLock<()>,
}

/// A query's result.
#[derive(Debug)]
pub struct Reply {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// The size of the reply as it was sent.
    pub bytes: usize,
    /// Pays for `batches`.
    pub memory: Reservation,
}

#[derive(Clone, PartialEq, Message)]
struct QueryRequest {
    #[prost(string, tag = "1")]
    sql: String,
}

#[derive(Clone, PartialEq, Message)]
struct QueryResponse {
    #[prost(bytes = "bytes", tag = "1")]
    arrow_ipc: Bytes,
    #[prost(int64, tag = "2")]
    row_count: i64,
}

#[derive(Deserialize)]
struct Refusal {
    code: String,
    #[serde(default)]
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespaces {
    namespaces: Vec<Namespace>,
}

/// A table, as the server describes it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Namespace {
    #[serde(rename = "namespace")]
    pub name: String,
    row_count: String,
    schema: DeclaredSchema,
}

impl Namespace {
    pub fn rows(&self) -> u64 {
        self.row_count.parse().unwrap_or(0)
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.to_arrow()
    }
}

impl std::fmt::Display for ServerClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.base.fmt(f)
    }
}

impl ServerClient {
    pub(super) fn open(address: &str, access: &Access, allowed: &Allowed) -> Result<Self> {
        let url = parse_address("source", address)?;
        allowed.check_host(&url)?;
        let (credentials, redactor) = access.login()?;
        Ok(Self {
            base: url.as_str().trim_end_matches('/').to_owned(),
            client: http::client(access.trusted_certificates.as_deref(), url.scheme() == "https")?,
            credentials,
            redactor,
            has_vllm_rows: OnceLock::new(),
        })
    }

    /// An error of the kind `TooLarge` past the server's limits, or past `deadline` if that comes sooner.
    pub async fn query(&self, sql: &str, deadline: Option<Duration>, budget: &Budget) -> Result<Reply> {
        let request = QueryRequest { sql: sql.to_owned() }.encode_to_vec();
        budget.usage().add(Counted::ServerCalls, 1);
        let mut memory = budget.reservation();
        let body = self.call("Query", "application/proto", request, deadline, Some(&mut memory)).await?;
        let bytes = body.len();
        budget.usage().add(Counted::BytesRead, bytes as u64);
        // The batches are a copy of the reply, which is dropped afterwards.
        let _copy = budget.reserve(bytes)?;
        let response = QueryResponse::decode(body).map_err(|error| self.garbled(error))?;
        let reader = StreamReader::try_new(&response.arrow_ipc[..], None).map_err(|error| self.garbled(error))?;
        let schema = reader.schema();
        let batches: Vec<RecordBatch> = reader.try_collect().map_err(|error| self.garbled(error))?;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if i64::try_from(rows) != Ok(response.row_count) {
            return Err(self.garbled(format_args!("it has {rows} rows, but announces {}", response.row_count)));
        }
        Ok(Reply { schema, batches, bytes, memory })
    }

    pub async fn tables(&self) -> Result<Vec<Namespace>> {
        let body = self.call("ListNamespaces", "application/json", b"{}".into(), None, None).await?;
        let listed: Namespaces = serde_json::from_slice(&body).map_err(|error| self.garbled(error))?;
        Ok(listed.namespaces.into_iter().sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    /// The table that `telemetry_v1` stands for when no setting names one.
    pub(super) async fn default_table(&self) -> Result<&'static str> {
        if self.has_vllm_rows.get().is_some() {
            return Ok(VLLM_TABLE);
        }
        let tables = self.tables().await?;
        let rows = |name| tables.iter().find(|table| table.name == name).map(Namespace::rows);
        match (rows(VLLM_TABLE), rows(TELEMETRY_TABLE)) {
            (Some(1..), _) => {
                self.has_vllm_rows.get_or_init(|| ());
                Ok(VLLM_TABLE)
            }
            (_, Some(1..)) | (None, Some(0)) => Ok(TELEMETRY_TABLE),
            (Some(0), _) => Ok(VLLM_TABLE),
            (None, None) => Err(self.no_table(&format!("{VLLM_TABLE} or {TELEMETRY_TABLE}"), &tables)),
        }
    }

    pub fn no_table(&self, wanted: &str, tables: &[Namespace]) -> Error {
        let names = tables.iter().map(|table| &table.name).join(", ");
        Error::source(format!("{self} has no table {wanted}: set `table` to one of {names}"))
    }

    /// The first and last value of a time column in epoch milliseconds, if the table has rows.
    pub async fn times(&self, table: &str, column: &str, budget: &Budget) -> Result<Option<(i64, i64)>> {
        let sql = format!("SELECT MIN({0}), MAX({0}) FROM {1}", identifier(column), identifier(table));
        let reply = self.query(&sql, None, budget).await?;
        let time = |batch: &RecordBatch, position: usize| {
            let column = batch.columns().get(position)?;
            let time = cast(column, &DataType::Int64).ok()?.as_primitive::<Int64Type>().iter().next()??;
            Some(as_milliseconds(time, column.data_type()))
        };
        Ok(reply.batches.iter().find_map(|batch| time(batch, 0).zip(time(batch, 1))))
    }

    /// `memory`, if given, grows with the reply.
    async fn call(
        &self,
        method: &str,
        format: &str,
        body: Vec<u8>,
        deadline: Option<Duration>,
        mut memory: Option<&mut Reservation>,
    ) -> Result<Bytes> {
        let body = Bytes::from(body);
        let send = || {
            let request = self.client.post(format!("{self}/{SERVICE}/{method}")).headers(self.credentials.clone());
            let request = request.header(CONTENT_TYPE, format).header("Connect-Protocol-Version", "1");
            let deadline = deadline.map(|deadline| deadline.as_millis().to_string());
            deadline
                .into_iter()
                .fold(request, |request, ms| request.header("Connect-Timeout-Ms", ms))
                .body(body.clone())
                .send()
        };
        let broken = |error: reqwest::Error| self.fault(http::connection_fault(&error).unwrap_or_default());
        let mut response = match send().await {
            // A kept connection may have been closed just as it was used again.
            Err(error) if !error.is_timeout() && !error.is_connect() => send().await,
            outcome => outcome,
        }
        .map_err(broken)?;
        let mut reply = BytesMut::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if reply.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(too_large(&format!("the reply exceeds {} MiB", MAX_REPLY_BYTES >> 20)));
            }
            if let Some(memory) = &mut memory {
                memory.grow(chunk.len())?;
            }
            reply.extend_from_slice(&chunk);
        }
        let is_format =
            response.headers().get(CONTENT_TYPE).is_some_and(|found| found.as_bytes().starts_with(format.as_bytes()));
        match response.status() {
            StatusCode::OK if is_format => Ok(reply.freeze()),
            status => Err(self.refusal(status, &reply)),
        }
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        let Refusal { code, message } =
            serde_json::from_slice(body).unwrap_or(Refusal { code: String::new(), message: String::new() });
        let message = self.redactor.quote(message.trim_start_matches("query failed: "));
        let said = if message.is_empty() { format!("HTTP {status}") } else { message };
        match (code.as_str(), status.as_u16()) {
            ("resource_exhausted" | "deadline_exceeded", _) => too_large(&said),
            ("internal", _) if said.contains("Resources exhausted") => too_large(&said),
            ("invalid_argument" | "not_found", _) => Error::invalid(format!("the Finelog server refused the SQL: {said}")),
            (_, 401 | 403 | 407) => self.fault(format_args!(
                "refused the login ({said}): check the token, and behind a proxy such as IAP the proxy token"
            )),
            (_, 300..=399) => self.fault(format_args!(
                "redirects the request ({said}), which is never followed: use its final address, or behind IAP check the proxy token"
            )),
            (_, 200..300 | 404 | 405 | 501) => Error::source(format!(
                "{self} does not answer as a Finelog server ({said}): check the address and its path"
            )),
            _ => self.fault(format_args!("failed: {said}")),
        }
    }

    fn fault(&self, what: impl std::fmt::Display) -> Error {
        Error::source(format!("the Finelog server at {self} {what}"))
    }

    /// For a reply that cannot be what was asked for.
    pub fn garbled(&self, cause: impl std::fmt::Display) -> Error {
        self.fault(format_args!(
            "sent a reply that is cut short or corrupt ({})",
            self.redactor.quote(&cause.to_string())
        ))
    }
}

fn too_large(said: &str) -> Error {
    let message = format!(
        "the query is too large for the Finelog server, which allows 10 s and 64 MB ({said}): narrow the time range, \
         filter by name, aggregate, or use the store's directory or bucket as the source"
    );
    Error::new(ErrorKind::TooLarge, message)
}
