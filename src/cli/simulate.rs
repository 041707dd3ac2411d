//! The hidden `simulate` command, which makes stores for benchmarks and end-to-end tests.

use std::path::{Path, PathBuf};

use finelog_collect::simulate::{BenchmarkStore, Condition, FileArrangement, write_store};
use finelog_model::error::{Error, Result};
use finelog_model::time::{now_ms, parse_duration, parse_time};
use serde_json::{Value, json};

use super::output;

/// Write a simulated store for a benchmark or a test, and describe it in JSON
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A new or empty directory
    dir: PathBuf,
    /// When the data begins
    #[arg(long, default_value = "2025-01-01T00:00:00Z", global = true)]
    start: String,
    #[command(subcommand)]
    store: Store,
}

#[derive(Debug, clap::Subcommand)]
enum Store {
    /// Twenty minutes of one serve, with what really happened
    Serve {
        condition: Condition,
        #[arg(long, default_value = "/simulated")]
        job: String,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// The time between scrapes
        #[arg(long, default_value = "15s")]
        interval: String,
    },
    /// The benchmark's serve, in DIR/store
    Benchmark {
        #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..=24 * 366))]
        hours: u32,
        #[arg(long, default_value_t = 0)]
        other_jobs: u32,
        #[arg(long, value_enum, default_value_t = FileArrangement::Compacted)]
        layout: FileArrangement,
        /// Further two-minute segments to write to DIR/late
        #[arg(long, default_value_t = 0)]
        late_segments: u32,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let start_ms = parse_time(&args.start, now_ms())?;
    let description = tokio::task::spawn_blocking(move || write(&args.dir, start_ms, args.store)).await??;
    output::write(format!("{description}\n").as_bytes())
}

fn write(dir: &Path, start_ms: i64, store: Store) -> Result<Value> {
    if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::invalid(format!("{} is not empty: name a new directory", dir.display())));
    }
    match store {
        Store::Serve { condition, job, seed, interval } => {
            let serve = condition.serve(&job, seed, start_ms, parse_duration(&interval)? as f64 / 1000.0);
            let to = serve.end_ms();
            Ok(json!({"from": start_ms, "to": to, "truth": write_store(dir, &[serve])?}))
        }
        Store::Benchmark { hours, other_jobs, layout, late_segments } => {
            let rows = BenchmarkStore { start_ms, hours, other_jobs, layout, late_segments }.write(dir)?;
            Ok(json!({"from": start_ms, "to": start_ms + i64::from(hours) * 3_600_000, "rows": rows}))
        }
    }
}
