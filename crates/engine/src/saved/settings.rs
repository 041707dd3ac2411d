//! A data source's settings as Grafana saves them, in `jsonData` and `secureJsonData`.

use std::collections::HashMap;

use finelog_model::error::{Error, Result};
use finelog_model::limits::Limits;
use finelog_model::time::parse_duration;
use finelog_series::Decoding;
use finelog_sql::WorkerSettings;
use finelog_store::{Access, Allowed};
use serde::Deserialize;
use serde_json::{Value, json};
use ts_rs::TS;

use crate::settings::{LIMIT_SETTINGS, Placement, Settings};

const DEFAULT_LOOKBACK_MS: i64 = 300_000;

/// The settings other than the limits. Each is taken as any JSON, so that an error can name it.
#[derive(Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedSettings {
    #[ts(as = "Option<String>")]
    source: Option<Value>,
    #[ts(as = "Option<String>")]
    table: Option<Value>,
    #[ts(as = "Option<String>")]
    lookback: Option<Value>,
    #[ts(as = "Option<TextOrList>")]
    workers: Option<Value>,
    #[ts(as = "Option<String>")]
    endpoint: Option<Value>,
    #[ts(as = "Option<String>")]
    region: Option<Value>,
    #[ts(as = "Option<String>")]
    tls_ca_cert: Option<Value>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedSecrets {
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    session_token: Option<String>,
    service_account_key: Option<String>,
    token: Option<String>,
    proxy_token: Option<String>,
    worker_token: Option<String>,
}

/// An environment variable can give a list only as one text, with commas.
#[derive(Deserialize, TS)]
#[serde(untagged)]
pub(super) enum TextOrList {
    Text(String),
    List(Vec<String>),
}

/// An empty or null setting takes its default, and unknown ones are ignored.
pub fn read_settings(json: &Value, secrets: &HashMap<String, String>) -> Result<Settings> {
    let saved = if json.is_object() {
        SavedSettings::deserialize(json).map_err(Error::internal)?
    } else {
        SavedSettings::default()
    };
    let source = text("source", saved.source)?.ok_or_else(|| {
        Error::invalid(
            "the data source has no source: set it to a directory, s3://, gs:// or a Finelog server's address",
        )
    })?;
    let lookback = text("lookback", saved.lookback)?.as_deref().map(parse_duration).transpose();
    let trusted_certificates = text("tlsCaCert", saved.tls_ca_cert)?;
    let secrets = secrets.iter().map(|(name, secret)| (name, secret.trim())).filter(|(_, secret)| !secret.is_empty());
    let secrets = SavedSecrets::deserialize(json!(secrets.collect::<HashMap<_, _>>())).map_err(Error::internal)?;
    Ok(Settings {
        source,
        table: text("table", saved.table)?.map(|table| table.trim_matches('"').to_owned()),
        lookback_ms: lookback.map_err(|error| error.within("lookback"))?.unwrap_or(DEFAULT_LOOKBACK_MS),
        limits: read_limits(json)?,
        access: Access {
            endpoint: text("endpoint", saved.endpoint)?,
            region: text("region", saved.region)?,
            trusted_certificates: trusted_certificates.clone(),
            access_key_id: secrets.access_key_id,
            secret_access_key: secrets.secret_access_key,
            session_token: secrets.session_token,
            service_account_key: secrets.service_account_key,
            token: secrets.token,
            proxy_token: secrets.proxy_token,
        },
        allowed: Allowed::default(),
        workers: WorkerSettings {
            addresses: list("workers", saved.workers)?,
            token: secrets.worker_token,
            trusted_certificates,
        },
        placement: Placement::default(),
        decoding: Decoding::default(),
        disk_cache: None,
    })
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
}

fn text(name: &str, value: Option<Value>) -> Result<Option<String>> {
    match value.filter(is_set) {
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
        Some(other) => Err(Error::invalid(format!("the setting {name} must be text, not {other}"))),
        None => Ok(None),
    }
}

fn list(name: &str, value: Option<Value>) -> Result<Vec<String>> {
    let texts = match value.map(TextOrList::deserialize) {
        Some(Ok(TextOrList::Text(text))) => vec![text],
        Some(Ok(TextOrList::List(texts))) => texts,
        Some(Err(_)) => return Err(Error::invalid(format!("the setting {name} must be a list of texts"))),
        None => Vec::new(),
    };
    let items = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    Ok(items.filter(|item| !item.is_empty()).map(String::from).collect())
}

/// Provisioning turns a number from an environment variable into text, so a limit may be either.
fn read_limits(json: &Value) -> Result<Limits> {
    let mut limits = Limits::default();
    for setting in &LIMIT_SETTINGS {
        let Some(value) = json.get(setting.name).filter(|value| is_set(value)) else { continue };
        let number = value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
        let number = number.filter(|number| (1..=u32::MAX.into()).contains(number)).ok_or_else(|| {
            Error::invalid(format!(
                "the setting {} must be a whole number from 1 to {}, not {value}",
                setting.name,
                u32::MAX
            ))
        })?;
        (setting.set)(&mut limits, number as usize);
    }
    Ok(limits)
}
