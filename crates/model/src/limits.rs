//! How much one query, and one data source, may use.

use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};

/// The most points in one line of a chart. A finer step is widened.
pub const MAX_POINTS: i64 = 100_000;

/// The size of a compiled regular expression.
pub const MAX_REGEX_BYTES: usize = 4 << 20;

/// The cores that the process may use. Asking the system takes several file reads.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The limits that a data source's settings can change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    pub timeout: Duration,
    /// For all running requests together.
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

impl Limits {
    /// An error if an answer of so many lines, and so many points in all, is too large to send.
    pub fn check_answer(&self, lines: usize, points: usize) -> Result<()> {
        if lines > self.series {
            return Err(Error::limit(format!(
                "the answer has more than the limit of {} series: group by fewer labels, add a filter, or raise maxSeries",
                self.series
            )));
        }
        if points.saturating_mul(size_of::<(i64, f64)>()) > self.answer_bytes {
            return Err(Error::limit(format!(
                "the answer is larger than the limit of {} MiB: widen the step, group by fewer labels, or raise maxAnswerMiB",
                self.answer_bytes >> 20
            )));
        }
        Ok(())
    }
}
