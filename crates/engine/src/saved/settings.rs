//! A data source's settings, from Grafana's `jsonData` or from flags.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::sql::WorkerSettings;
use crate::store::{Access, Allowed};
use crate::time::parse_duration;

const DEFAULT_LOOKBACK_MS: i64 = 300_000;

/// Not `Debug`: it holds secrets.
#[derive(Clone)]
pub struct Settings {
    pub source: String,
    pub table: Option<String>,
    pub lookback_ms: i64,
    pub limits: Limits,
    pub access: Access,
    pub allowed: Allowed,
    pub workers: WorkerSettings,
    /// Small queries go to the workers too. Without workers, they run here as they would there.
    pub distributes_all: bool,
}

impl Settings {
    /// An empty or null setting takes its default, and unknown ones are ignored.
    pub fn from_json(json: &Value, secrets: &HashMap<String, String>) -> Result<Self> {
        let fields = Fields(json);
        let source = fields.text("source")?.ok_or_else(|| {
            Error::invalid(
                "the data source has no source: set it to a directory, s3://, gs:// or a Finelog server's address",
            )
        })?;
        let lookback =
            fields.text("lookback")?.map(parse_duration).transpose().map_err(|error| error.within("lookback"))?;
        let defaults = Limits::default();
        let mebibytes =
            |name, default| Ok::<_, Error>(fields.count(name)?.map_or(default, |mebibytes| mebibytes << 20));
        let secret =
            |name| secrets.get(name).map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty());
        let trusted_certificates = fields.text("tlsCaCert")?.map(String::from);
        Ok(Self {
            source: source.to_owned(),
            table: fields.text("table")?.map(|table| table.trim_matches('"').to_owned()),
            lookback_ms: lookback.unwrap_or(DEFAULT_LOOKBACK_MS),
            access: Access {
                endpoint: fields.text("endpoint")?.map(String::from),
                region: fields.text("region")?.map(String::from),
                trusted_certificates: trusted_certificates.clone(),
                access_key_id: secret("accessKeyId"),
                secret_access_key: secret("secretAccessKey"),
                session_token: secret("sessionToken"),
                service_account_key: secret("serviceAccountKey"),
                token: secret("token"),
                proxy_token: secret("proxyToken"),
            },
            allowed: Allowed::default(),
            workers: WorkerSettings {
                addresses: fields.list("workers")?,
                token: secret("workerToken"),
                trusted_certificates,
            },
            distributes_all: false,
            limits: Limits {
                timeout: fields
                    .count("timeoutSeconds")?
                    .map_or(defaults.timeout, |seconds| Duration::from_secs(seconds as u64)),
                memory_bytes: mebibytes("memoryMiB", defaults.memory_bytes)?,
                cache_bytes: mebibytes("cacheMiB", defaults.cache_bytes)?,
                concurrent_queries: fields.count("maxConcurrentQueries")?.unwrap_or(defaults.concurrent_queries),
                rows: fields.count("maxRows")?.unwrap_or(defaults.rows),
                answer_bytes: mebibytes("maxAnswerMiB", defaults.answer_bytes)?,
                series: fields.count("maxSeries")?.unwrap_or(defaults.series),
            },
        })
    }
}

struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    fn get(&self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty()))
    }

    fn text(&self, name: &str) -> Result<Option<&'a str>> {
        let text = |value: &'a Value| {
            value
                .as_str()
                .map(str::trim)
                .ok_or_else(|| Error::invalid(format!("the setting {name} must be text, not {value}")))
        };
        self.get(name).map(text).transpose()
    }

    /// An array of texts, or one text with commas.
    fn list(&self, name: &str) -> Result<Vec<String>> {
        let items =
            self.get(name).map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let texts: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
        let texts = texts.ok_or_else(|| Error::invalid(format!("the setting {name} must be a list of texts")))?;
        Ok(texts
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(String::from)
            .collect())
    }

    /// Provisioning turns a number from an environment variable into text.
    fn count(&self, name: &str) -> Result<Option<usize>> {
        let count = |value: &Value| {
            let number = value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
            let number = number.and_then(|number| u32::try_from(number).ok()).filter(|number| *number > 0);
            number.map(|number| number as usize).ok_or_else(|| {
                Error::invalid(format!("the setting {name} must be a whole number from 1 to {}, not {value}", u32::MAX))
            })
        };
        self.get(name).map(count).transpose()
    }
}
