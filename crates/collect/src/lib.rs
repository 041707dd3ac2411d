//! Scrapes, logs and single requests to telemetry rows. The only code that writes to a store.
//!
//! ```text
//!  endpoint ─┐  exposition, scrape ─> snapshots ─┐  queue   ┌─> directory ─> segment
//! saved_file ┤                                   ├─> rows ──┤
//!  live_log ─┘  log_rows ────────────────────────┘          └─> ingest (a Finelog server)
//! ```
//!
//! `log_rows` reads three kinds of line, into `steps`, `status_rows` and `setting_rows`. `kept_lines` keeps every line, for
//! the table `log`. `requests` makes rows of spans, of benchmarks' results and of profiles.
//! `collection` and `import` join these parts, for sources that are running and for files.

mod address;
mod collection;
mod destination;
mod directory;
mod endpoint;
mod exposition;
mod file_name;
mod import;
mod import_paths;
mod ingest;
mod keep;
mod kept_lines;
mod lines;
mod live_log;
mod log_clock;
mod log_origin;
mod log_rows;
mod queue;
mod replica;
mod report;
mod requests;
mod row;
mod saved_file;
mod saved_scrapes;
mod scrape;
mod scrape_clock;
mod segment;
mod series;
mod setting_rows;
pub mod simulate;
mod snapshots;
mod status_rows;
mod steps;
mod stored_lines;
mod stored_segment;
mod tail;
mod zeros;

pub use collection::Collection;
pub use endpoint::probe;
pub use finelog_vllm::settings::Setting;
pub use import::Import;
pub use keep::{Keep, NamePattern};
pub use report::Reporter;
pub use row::{Kind, Row, labels_json};
pub use segment::{RowOrder, write_segment};

/// Property tests that try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    }
}
