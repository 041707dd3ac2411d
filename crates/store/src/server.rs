//! A client for the two read calls of a Finelog server: `Query` and `ListNamespaces`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::reader::StreamReader;
use bytes::{Bytes, BytesMut};
use finelog_model::budget::{Budget, Counted, Reservation};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::quote::identifier;
use finelog_model::sync::lock;
use itertools::Itertools;
use prost::Message;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout_at};

use super::access::{Redactor, parse_address};
use super::schema::{DeclaredSchema, REQUIRED_COLUMNS, VLLM_TABLE, column_as_milliseconds};
use super::{Access, Allowed, Descriptor, http};

const SERVICE: &str = "finelog.stats.StatsService";

/// Twice what Finelog sends at most.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// Finelog runs this many queries at once, for all its clients. The time that another waits counts against its deadline.
const QUERIES_AT_ONCE: usize = 2;

/// What Finelog says of a query whose deadline passed in its queue.
const QUEUED_TOO_LONG: &str = "before handler ran";

/// The first and the longest pause before a query is sent to a busy server again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

/// A wait ends this long before the request's deadline, so that its error can name the cause.
const LAST_WORD: Duration = Duration::from_millis(200);

/// The panels of a dashboard share one list of tables, and a new table still shows by its next refresh.
const TABLE_LIST_LIFE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct ServerClient {
    base: String,
    client: reqwest::Client,
    /// Marked as sensitive, so `Debug` hides them.
    credentials: HeaderMap,
    redactor: Redactor,
    turns: Semaphore,
    recent_tables: Mutex<Option<(Instant, Arc<[Namespace]>)>>,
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

#[derive(Default, Deserialize)]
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

    /// Whether the views can read it.
    pub(super) fn is_telemetry(&self) -> bool {
        let schema = self.schema();
        REQUIRED_COLUMNS.iter().all(|name| schema.index_of(name).is_ok())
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
            turns: Semaphore::new(QUERIES_AT_ONCE),
            recent_tables: Mutex::default(),
        })
    }

    /// An error of the kind `TooLarge` past the server's limits, or past `deadline` if that comes sooner.
    pub async fn query(&self, sql: &str, deadline: Option<Duration>, budget: &Budget) -> Result<Reply> {
        self.timed_query(sql, deadline, budget).await.0
    }

    /// Also gives how long the server took over the call that it answered, without any wait for a turn.
    pub async fn timed_query(
        &self,
        sql: &str,
        deadline: Option<Duration>,
        budget: &Budget,
    ) -> (Result<Reply>, Duration) {
        let give_up = budget.deadline().checked_sub(LAST_WORD).unwrap_or(budget.deadline()).into();
        let busy = || (Err(self.busy()), Duration::ZERO);
        let Ok(Ok(_turn)) = timeout_at(give_up, self.turns.acquire()).await else { return busy() };
        let attempt = || async move {
            let started = Instant::now();
            self.try_query(sql, deadline, budget).await.transpose().map(|outcome| (outcome, started.elapsed()))
        };
        if let Some(answered) = attempt().await {
            return answered;
        }
        let retries = async {
            let (mut pause, longest) = PAUSES;
            loop {
                sleep(pause).await;
                if let Some(answered) = attempt().await {
                    return answered;
                }
                pause = longest.min(pause * 2);
            }
        };
        timeout_at(give_up, retries).await.unwrap_or_else(|_| busy())
    }

    /// `None` if the server was too busy to begin.
    async fn try_query(&self, sql: &str, deadline: Option<Duration>, budget: &Budget) -> Result<Option<Reply>> {
        let request = QueryRequest { sql: sql.to_owned() }.encode_to_vec();
        budget.usage().add(Counted::ServerCalls, 1);
        let mut memory = budget.reservation();
        let body = self.call("Query", "application/proto", request, deadline, Some(&mut memory)).await?;
        let Some(body) = body else { return Ok(None) };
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
        Ok(Some(Reply { schema, batches, bytes, memory }))
    }

    pub async fn tables(&self) -> Result<Vec<Namespace>> {
        let body = self.call("ListNamespaces", "application/json", b"{}".into(), None, None).await?;
        let body = body.ok_or_else(|| self.busy())?;
        let listed: Namespaces = serde_json::from_slice(&body).map_err(|error| self.garbled(error))?;
        Ok(listed.namespaces.into_iter().sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    /// The tables as they were a few seconds ago. Until vLLM's own has rows, they are asked for each time.
    pub(super) async fn recent_tables(&self) -> Result<Arc<[Namespace]>> {
        let recent = || lock(&self.recent_tables);
        let known = recent().clone();
        if let Some((_, tables)) = known.filter(|(listed, _)| listed.elapsed() < TABLE_LIST_LIFE) {
            return Ok(tables);
        }
        let tables: Arc<[Namespace]> = self.tables().await?.into();
        if tables.iter().any(|table| table.name == VLLM_TABLE && table.rows() > 0) {
            *recent() = Some((Instant::now(), Arc::clone(&tables)));
        }
        Ok(tables)
    }

    pub fn no_table(&self, wanted: &str, tables: &[Namespace]) -> Error {
        let names = tables.iter().map(|table| &table.name).join(", ");
        Error::source(format!("{self} has no table {wanted}: set `table` to one of {names}"))
    }

    /// The first and last value of a time column in epoch milliseconds, if the table has rows.
    pub async fn times(&self, table: &str, column: &str, budget: &Budget) -> Result<Option<(i64, i64)>> {
        self.bounds(&identifier(column), &identifier(table), budget).await
    }

    /// The first and last time of the table's rows from `first` to `last`.
    pub(super) async fn times_within(
        &self,
        table: &str,
        descriptor: &Descriptor,
        (first, last): (i64, i64),
        budget: &Budget,
    ) -> Result<Option<(i64, i64)>> {
        let column = descriptor.time_column.as_ref().and_then(|name| descriptor.schema.field_with_name(name).ok());
        let Some(column) = column else { return Ok(None) };
        let [first, last] = [first, last].map(|time| match column.data_type() {
            DataType::Timestamp(..) => format!("to_timestamp_millis({time})"),
            _ => time.to_string(),
        });
        let column = identifier(column.name());
        let rows = format!("{} WHERE {column} >= {first} AND {column} <= {last}", identifier(table));
        self.bounds(&column, &rows, budget).await
    }

    /// `column` and `rows` are SQL.
    async fn bounds(&self, column: &str, rows: &str, budget: &Budget) -> Result<Option<(i64, i64)>> {
        let reply = self.query(&format!("SELECT MIN({column}), MAX({column}) FROM {rows}"), None, budget).await?;
        let time = |batch: &RecordBatch, position: usize| {
            column_as_milliseconds(batch.columns().get(position)?).ok()?.iter().next()?
        };
        Ok(reply.batches.iter().find_map(|batch| time(batch, 0).zip(time(batch, 1))))
    }

    /// `memory`, if given, grows with the reply. `None` if the server was too busy to begin.
    async fn call(
        &self,
        method: &str,
        format: &str,
        body: Vec<u8>,
        deadline: Option<Duration>,
        mut memory: Option<&mut Reservation>,
    ) -> Result<Option<Bytes>> {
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
            StatusCode::OK if is_format => Ok(Some(reply.freeze())),
            status => match serde_json::from_slice::<Refusal>(&reply).unwrap_or_default() {
                refusal if refusal.code == "deadline_exceeded" && refusal.message.contains(QUEUED_TOO_LONG) => Ok(None),
                refusal => Err(self.refusal(status, &refusal)),
            },
        }
    }

    fn busy(&self) -> Error {
        self.fault(format_args!(
            "is busy: it runs {QUERIES_AT_ONCE} queries at once for all its clients, and had no turn for this one in \
             time. Try again, raise timeoutSeconds, or use the store's directory or bucket as the source"
        ))
    }

    fn refusal(&self, status: StatusCode, Refusal { code, message }: &Refusal) -> Error {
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
