//! Sends rows to a Finelog server's ingest route, within its limits.

use std::time::Duration;

use finelog_model::error::{Error, Result};
use finelog_store::{Access, Redactor, build_trusting};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::address;
use super::row::Row;
use finelog_vllm::log::text::excerpt;

pub const MAX_ATTRIBUTES: usize = 64;
/// The limit on a name, and on an attribute's key or value.
pub const MAX_TEXT_BYTES: usize = 4096;

const MAX_RECORDS: usize = 10_000;
/// The server's 4 MiB, less room for the envelope. The resource is counted in each record, because the
/// server also limits the size of the rows that it makes of them.
const MAX_BODY_BYTES: usize = (4 << 20) - 1024;

const ROUTE: &str = "/v1/telemetry";
const LOG_ROUTE: &str = "/finelog.logging.LogService/PushLogs";
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Ingest {
    client: reqwest::Client,
    /// The server's address, without a route.
    url: Url,
    redactor: Redactor,
}

/// What the server did with the rows of one request. Each variant holds their number.
#[derive(Debug)]
pub enum Verdict {
    Accepted(usize),
    /// The server will never take these rows.
    Refused(usize, Error),
}

impl Ingest {
    pub fn new(mut url: Url, access: &Access) -> Result<Self> {
        let base = url.path().trim_end_matches('/').trim_end_matches(ROUTE).to_owned();
        url.set_path(&base);
        let (headers, redactor) = access.login()?;
        // A redirect would turn the POST into a GET, usually of a sign-in page.
        let client = address::client(TIMEOUT).default_headers(headers).redirect(reqwest::redirect::Policy::none());
        Ok(Self { client: build_trusting(client, access.trusted_certificates.as_deref())?, url, redactor })
    }

    pub fn base(&self) -> &str {
        self.url.as_str()
    }

    /// Posts as many of the first rows as fit one request. After an error the same call is safe to repeat, but for the
    /// lines of a log, which the server may have taken.
    ///
    /// An error of the kind `Invalid` means that the address or the token is wrong.
    pub async fn post(&self, rows: &[Row]) -> Result<Verdict> {
        let are_lines = rows.first().is_some_and(Row::is_line);
        let (route, Batch { id, body, rows }) =
            if are_lines { (LOG_ROUTE, Batch::of_lines(rows)) } else { (ROUTE, Batch::of(rows)) };
        let mut url = self.url.clone();
        url.set_path(&format!("{}{route}", self.url.path().trim_end_matches('/')));
        let request = self.client.post(url.clone()).header(CONTENT_TYPE, "application/json");
        let exchange = async {
            let response = request.header("Idempotency-Key", &id).body(body).send().await?;
            Ok((response.status(), response.bytes().await?))
        };
        let place = address::shown(&url);
        let (status, reply) = exchange.await.map_err(|error| address::failure(error, TIMEOUT).within(&place))?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let reason = reply["error"]["message"]
            .as_str()
            .or(reply["message"].as_str())
            .map(|reason| format!(": {}", excerpt(&self.redactor.quote(reason))));
        let answered = format!("{place} answered {status}{}", reason.unwrap_or_default());
        match status {
            StatusCode::OK if reply["status"] == "accepted" && reply["batch_id"] == id => Ok(Verdict::Accepted(rows)),
            StatusCode::OK if are_lines && reply.is_object() => Ok(Verdict::Accepted(rows)),
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE => {
                Ok(Verdict::Refused(rows, Error::source(answered)))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Error::invalid(format!("{answered}: check FINELOG_TOKEN, and behind a proxy FINELOG_PROXY_TOKEN")))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Err(Error::source(answered)),
            _ if status.is_server_error() => Err(Error::source(answered)),
            _ => Err(Error::invalid(format!("{answered}, and not as a Finelog server does: check --to"))),
        }
    }
}

/// The body of one request to the server, with its id and its number of rows.
struct Batch {
    /// The id is a hash of the content, so the server recognises any repeat.
    id: String,
    body: String,
    rows: usize,
}

impl Batch {
    /// Takes the first row, and those after it that have its resource and fit.
    fn of(rows: &[Row]) -> Self {
        let (service, resource_json) = rows.first().map_or(("", "{}"), |row| (&row.service, &row.resource_json));
        let mut content =
            format!(r#""resource":{{"service":{},"attributes":{resource_json}}},"records":["#, Value::from(service));
        let mut taken = 0;
        for row in rows.iter().take(MAX_RECORDS) {
            let record = record(row);
            let full = content.len() + record.len() + taken * resource_json.len() > MAX_BODY_BYTES;
            if taken > 0 && (full || *row.resource_json != *resource_json || *row.service != *service) {
                break;
            }
            content.extend([if taken > 0 { "," } else { "" }, &record]);
            taken += 1;
        }
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, content.as_bytes()).to_string();
        Self { body: format!(r#"{{"version":1,"batch_id":"{id}",{content}]}}"#), id, rows: taken }
    }

    /// Takes the first line, and those after it that have its key and fit.
    fn of_lines(lines: &[Row]) -> Self {
        let (key, mut entries) = (lines.first().map_or("", |line| &line.name), String::new());
        let mut taken = 0;
        for line in lines.iter().take(MAX_RECORDS).take_while(|line| *line.name == *key) {
            let level = format!("LOG_LEVEL_{}", line.level().name().to_uppercase());
            let entry = json!({ "timestamp": { "epochMs": line.timestamp_ms }, "source": &*line.service, "data": line.text(), "level": level });
            let entry = entry.to_string();
            if taken > 0 && entries.len() + entry.len() > MAX_BODY_BYTES {
                break;
            }
            entries.extend([if taken > 0 { "," } else { "" }, &entry]);
            taken += 1;
        }
        let body = format!(r#"{{"key":{},"entries":[{entries}]}}"#, Value::from(key));
        Self { id: Uuid::new_v5(&Uuid::NAMESPACE_OID, body.as_bytes()).to_string(), body, rows: taken }
    }
}

fn record(row: &Row) -> String {
    let payload = match &row.body_json {
        Some(body) => format!(r#""body":{body}"#),
        None => format!(r#""value":{},"unit":{}"#, Value::from(row.value), Value::from(row.unit.as_deref())),
    };
    format!(
        r#"{{"timestamp_ms":{},"kind":"{}","name":{},{payload},"attributes":{}}}"#,
        row.timestamp_ms,
        row.kind.as_str(),
        Value::from(&*row.name),
        row.attributes_json
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::Replica;
    use crate::{Kind, labels_json};

    fn rows(count: usize, replica: &str, label: &str) -> Vec<Row> {
        let row = Replica::new("j", replica).unwrap().row(1, Kind::Gauge, "a".into(), labels_json([("x", label)]));
        vec![Row { value: Some(0.5), ..row }; count]
    }

    #[test]
    fn a_batch_has_one_resource_and_keeps_to_the_servers_limits() {
        assert_eq!(Batch::of(&[rows(2, "0", "y"), rows(2, "1", "y")].concat()).rows, 2);
        assert_eq!(Batch::of(&rows(10_001, "0", "y")).rows, 10_000);
        let large = Batch::of(&rows(2000, "0", &"y".repeat(4000)));
        assert!((3 << 20..4 << 20).contains(&large.body.len()));
        assert_eq!(
            serde_json::from_str::<Value>(&large.body).unwrap()["records"].as_array().unwrap().len(),
            large.rows
        );
    }

    #[test]
    fn the_id_follows_the_content() {
        let id = |count| Batch::of(&rows(count, "0", "y")).id;
        assert_eq!(id(2), id(2));
        assert_ne!(id(2), id(3));
    }
}
