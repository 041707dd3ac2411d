//! The identity that a replica's rows carry.

use std::sync::{Arc, LazyLock};

use finelog_model::error::{Error, Result};
use uuid::Uuid;

use super::ingest::MAX_TEXT_BYTES;
use super::row::{Kind, Row, labels_json};

static SERVICE: LazyLock<Arc<str>> = LazyLock::new(|| "vllm".into());
static NO_BATCH: LazyLock<Arc<str>> = LazyLock::new(|| "".into());

#[derive(Debug, Clone)]
pub struct Replica {
    job: Arc<str>,
    name: Arc<str>,
    resource_json: Arc<str>,
}

impl Replica {
    pub fn new(job: &str, replica: &str) -> Result<Self> {
        for (flag, id) in [("--job", job), ("--replica", replica)] {
            if id.trim().is_empty() {
                return Err(Error::invalid(format!("{flag} is empty: give it a name")));
            }
        }
        let task = format!("{job}/{replica}");
        if task.len() > MAX_TEXT_BYTES {
            return Err(Error::invalid(format!("--job and --replica must be under {MAX_TEXT_BYTES} bytes together")));
        }
        Ok(Self {
            job: job.into(),
            name: replica.into(),
            resource_json: labels_json([("job_id", job), ("run_id", job), ("task_id", &task)]),
        })
    }

    /// The key of its lines in the table `log`, as of a first attempt.
    pub fn log_key(&self) -> Result<String> {
        if self.name.contains('/') {
            return Err(Error::invalid(
                "with --keep-lines, --replica cannot have a `/`: its lines would be another job's",
            ));
        }
        Ok(format!("{}/{}:0", self.job, self.name))
    }

    /// Another replica of the same job.
    pub fn sibling(&self, replica: &str) -> Result<Self> {
        Self::new(&self.job, replica)
    }

    /// A row of this replica with neither a value nor a batch yet.
    pub fn row(&self, timestamp_ms: i64, kind: Kind, name: Arc<str>, attributes_json: Arc<str>) -> Row {
        Row {
            timestamp_ms,
            batch_id: Arc::clone(&NO_BATCH),
            record_index: 0,
            service: Arc::clone(&SERVICE),
            kind,
            name,
            value: None,
            body_json: None,
            unit: None,
            resource_json: Arc::clone(&self.resource_json),
            attributes_json,
            cluster: None,
        }
    }

    /// An id that depends on nothing but the replica and `content`, so that a repeat can be recognised.
    pub fn batch_id(&self, content: &str) -> Arc<str> {
        let replica = Uuid::new_v5(&Uuid::NAMESPACE_OID, self.resource_json.as_bytes());
        Uuid::new_v5(&replica, content.as_bytes()).to_string().into()
    }
}
