//! A data source's settings, once they have been read and checked.

use std::time::Duration;

use finelog_model::limits::Limits;
use finelog_series::Decoding;
use finelog_sql::WorkerSettings;
use finelog_store::{Access, Allowed, DiskCacheSettings};

/// Not `Debug`: it holds secrets.
#[derive(Clone)]
pub struct Settings {
    pub source: String,
    /// The table that holds vLLM's rows, if it is not the usual one.
    pub table: Option<String>,
    pub lookback_ms: i64,
    pub limits: Limits,
    pub access: Access,
    pub allowed: Allowed,
    pub workers: WorkerSettings,
    pub placement: Placement,
    pub decoding: Decoding,
    /// Only the operator sets it, since it names a folder to write to.
    pub disk_cache: Option<DiskCacheSettings>,
}

/// Where queries on files are computed. A Finelog server is always asked first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Placement {
    /// In this process, and on the workers if they are too large for it.
    #[default]
    Cheapest,
    /// On the workers, however small they are.
    Workers,
    /// In this process, from the plain SQL that servers run. Tests compare the twins in this way.
    PlainSql,
}

/// One of the [`Limits`] as users set it, in a whole number of some unit.
pub struct LimitSetting {
    /// Its name in a data source's settings, and after `--limit`.
    pub name: &'static str,
    /// The key in grafana.ini that sets a ceiling for all data sources.
    pub ini_key: &'static str,
    /// Its default on the command line, if it can be set there.
    ///
    /// A panel's limits protect a shared Grafana. In a shell someone has asked for the whole answer, and can press Ctrl-C.
    pub on_command_line: Option<u32>,
    pub get: fn(&Limits) -> usize,
    pub set: fn(&mut Limits, usize),
}

pub const LIMIT_SETTINGS: [LimitSetting; 7] = [
    LimitSetting {
        name: "timeoutSeconds",
        ini_key: "timeout_seconds",
        on_command_line: Some(u32::MAX),
        get: |limits| limits.timeout.as_secs() as usize,
        set: |limits, seconds| limits.timeout = Duration::from_secs(seconds as u64),
    },
    LimitSetting {
        name: "memoryMiB",
        ini_key: "memory_mib",
        on_command_line: Some(4096),
        get: |limits| limits.memory_bytes >> 20,
        set: |limits, mebibytes| limits.memory_bytes = mebibytes << 20,
    },
    LimitSetting {
        name: "cacheMiB",
        ini_key: "cache_mib",
        on_command_line: Some(512),
        get: |limits| limits.cache_bytes >> 20,
        set: |limits, mebibytes| limits.cache_bytes = mebibytes << 20,
    },
    LimitSetting {
        name: "maxConcurrentQueries",
        ini_key: "max_concurrent_queries",
        on_command_line: None,
        get: |limits| limits.concurrent_queries,
        set: |limits, queries| limits.concurrent_queries = queries,
    },
    LimitSetting {
        name: "maxRows",
        ini_key: "max_rows",
        on_command_line: Some(u32::MAX),
        get: |limits| limits.rows,
        set: |limits, rows| limits.rows = rows,
    },
    LimitSetting {
        name: "maxAnswerMiB",
        ini_key: "max_answer_mib",
        on_command_line: Some(1024),
        get: |limits| limits.answer_bytes >> 20,
        set: |limits, mebibytes| limits.answer_bytes = mebibytes << 20,
    },
    LimitSetting {
        name: "maxSeries",
        ini_key: "max_series",
        on_command_line: Some(u32::MAX),
        get: |limits| limits.series,
        set: |limits, series| limits.series = series,
    },
];
