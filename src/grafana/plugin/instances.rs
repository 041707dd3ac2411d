//! Keeps one [`Datasource`] for each of Grafana's data sources. They share nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use finelog_engine::{Datasource, saved};
use finelog_model::error::{Error, Result};
use finelog_model::sync::lock;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use grafana_plugin_sdk::pluginv2::PluginContext;

use super::operator;

/// Grafana does not say when a data source is deleted.
const IDLE_LIFE: Duration = Duration::from_secs(3600);

/// By organization, id and uid.
#[derive(Default)]
pub struct Instances(Mutex<HashMap<(i64, i64, String), Instance>>);

struct Instance {
    json: Vec<u8>,
    secrets: HashMap<String, String>,
    opening: Opening,
    used: Instant,
}

/// Opening a data source calls the file system, which can hang. So one thread does it, and requests wait for that one.
#[derive(Clone)]
struct Opening {
    source: Shared<BoxFuture<'static, Result<Arc<Datasource>>>>,
    timeout: Duration,
}

impl std::fmt::Debug for Instances {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Instances").finish_non_exhaustive()
    }
}

impl Instances {
    /// Every request carries its settings, so a change takes effect with the next one.
    pub async fn get(&self, context: Option<PluginContext>) -> Result<Arc<Datasource>> {
        let Opening { source, timeout } = self.opening(context)?;
        tokio::time::timeout(timeout, source).await.map_err(|_| {
            Error::source(format!(
                "the source could not be opened in {} s: check that its disk has not stalled",
                timeout.as_secs()
            ))
        })?
    }

    fn opening(&self, context: Option<PluginContext>) -> Result<Opening> {
        let (organization, settings) = context
            .and_then(|context| Some((context.org_id, context.data_source_instance_settings?)))
            .ok_or_else(|| Error::invalid("the request names no data source"))?;
        let (json, secrets) = (settings.json_data, settings.decrypted_secure_json_data);
        let key = (organization, settings.id, settings.uid);
        let mut instances = lock(&self.0);
        // One that failed to open is tried again, since its cause may have been mended.
        instances.retain(|_, instance| {
            instance.used.elapsed() < IDLE_LIFE && !matches!(instance.opening.source.peek(), Some(Err(_)))
        });
        if let Some(instance) =
            instances.get_mut(&key).filter(|instance| instance.json == json && instance.secrets == secrets)
        {
            instance.used = Instant::now();
            return Ok(instance.opening.clone());
        }
        instances.remove(&key);
        let opening = Opening::begin(&json, &secrets)?;
        instances.insert(key, Instance { json, secrets, opening: opening.clone(), used: Instant::now() });
        Ok(opening)
    }
}

impl Opening {
    fn begin(json: &[u8], secrets: &HashMap<String, String>) -> Result<Self> {
        let parsed = match json {
            [] => serde_json::Value::Null,
            json => serde_json::from_slice(json)
                .map_err(|error| Error::invalid(format!("the settings are not valid JSON: {error}")))?,
        };
        let mut settings = saved::read_settings(&parsed, secrets)?;
        operator::restrict(&mut settings)?;
        let timeout = settings.limits.timeout;
        let opened = tokio::task::spawn_blocking(move || Datasource::open(settings).map(Arc::new));
        Ok(Self { source: async { opened.await? }.boxed().shared(), timeout })
    }
}
