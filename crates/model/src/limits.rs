//! How much one query, and one data source, may use.

use std::sync::LazyLock;
use std::time::Duration;

/// Points per series. A finer step is widened.
pub const MAX_POINTS: i64 = 100_000;

/// The size of a compiled regular expression.
pub const MAX_REGEX_BYTES: usize = 4 << 20;

/// The length of a query's SQL, before views are expanded.
pub const MAX_SQL_BYTES: usize = 1 << 20;

/// The words, numbers and signs in a query's SQL.
pub const MAX_SQL_TOKENS: usize = 100_000;

/// The tables that a query's SQL combines.
pub const MAX_SQL_RELATIONS: usize = 2000;

/// What a function such as `repeat` may make for one batch of rows.
pub const MAX_GENERATED_BYTES: usize = 32 << 20;

/// How deep parentheses and subqueries may nest.
pub const MAX_SQL_NESTING: usize = 100;

/// The cores that the process may use. Asking the system takes several file reads.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The limits that a data source's settings can change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    pub timeout: Duration,
    pub memory_bytes: usize,
    pub cache_bytes: usize,
    pub concurrent_queries: usize,
    pub rows: usize,
    pub answer_bytes: usize,
    pub series: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            memory_bytes: 1024 << 20,
            cache_bytes: 512 << 20,
            concurrent_queries: 16,
            rows: 1_000_000,
            answer_bytes: 64 << 20,
            series: 2000,
        }
    }
}
