//! The stores that the benchmark reads: one busy serve, in each of Finelog's file layouts.

use std::path::Path;
use std::sync::mpsc;

use finelog_model::error::{Error, Result};
use finelog_store::schema::VLLM_TABLE;

use super::Simulation;
use super::serve::{EngineSettings, Serve, Telemetry, Traffic};
use crate::{Row, RowOrder, write_segment};

const MINUTE_MS: i64 = 60_000;
const LATE_SEGMENT_MS: i64 = 2 * MINUTE_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FileArrangement {
    /// A file for each hour, in Finelog's sort order
    Compacted,
    /// A level-0 file for every five minutes, in order of arrival
    Uncompacted,
    /// A file for each hour, sorted by time as in older stores
    TimeSorted,
}

/// Eight replicas of the job `/bench/main`, each with 290 series scraped every 15 s.
#[derive(Debug, Clone, Copy)]
pub struct BenchmarkStore {
    pub start_ms: i64,
    pub hours: u32,
    /// The number of small serves beside the main one. Each is up for a quarter of the time.
    pub other_jobs: u32,
    pub layout: FileArrangement,
    /// Further level-0 segments of two minutes each, to be moved into the table one by one.
    pub late_segments: u32,
}

impl BenchmarkStore {
    /// Writes the store to `root/store` and the late segments to `root/late`. Returns the store's rows.
    pub fn write(self, root: &Path) -> Result<i64> {
        let (level, file_ms, order) = match self.layout {
            FileArrangement::Compacted => (2, HOUR_MS, RowOrder::Finelog),
            FileArrangement::Uncompacted => (0, 5 * MINUTE_MS, RowOrder::Arrival),
            FileArrangement::TimeSorted => (2, HOUR_MS, RowOrder::Time),
        };
        let end_ms = self.start_ms + i64::from(self.hours) * HOUR_MS;
        let mut simulation = Simulation::new(&self.serves());
        let table = root.join("store").join(VLLM_TABLE);

        // Encoding a file takes longer than simulating it, so the two overlap.
        let (sender, files) = mpsc::sync_channel::<Vec<Row>>(0);
        let rows = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                files.into_iter().try_fold(0, |written, rows| {
                    write_segment(&table, level, written + 1, &rows, order).map(|_| written + rows.len() as i64)
                })
            });
            for file in 1..=(end_ms - self.start_ms) / file_ms {
                if sender.send(simulation.advance(self.start_ms + file * file_ms).rows).is_err() {
                    break;
                }
            }
            drop(sender);
            writer.join().unwrap_or_else(|_| Err(Error::internal("the segment writer panicked")))
        })?;

        let mut seq = rows + 1;
        for segment in 1..=i64::from(self.late_segments) {
            let rows = simulation.advance(end_ms + segment * LATE_SEGMENT_MS).rows;
            write_segment(&root.join("late"), 0, seq, &rows, RowOrder::Arrival)?;
            seq += rows.len() as i64;
        }
        Ok(rows)
    }

    fn serves(self) -> Vec<Serve> {
        let seconds = f64::from(self.hours) * 3600.0;
        let healthy = Serve::healthy("/bench/main", 0, self.start_ms);
        let main = Serve {
            seconds: seconds + (i64::from(self.late_segments) * LATE_SEGMENT_MS / 1000) as f64,
            replicas: 8,
            engine: EngineSettings { draft_tokens: 2, kv_cache_tokens: 72_000, max_model_len: 4096, ..healthy.engine },
            traffic: Traffic { requests_per_second: 6.0, swell: 0.4, ..healthy.traffic },
            telemetry: Telemetry { interval_seconds: 15.0, all_families: true, ..healthy.telemetry },
            ..healthy
        };
        let others = (0..self.other_jobs).map(|number| {
            // Half of the names sort before the main job's, and half after it.
            let job = format!("/{}/serve-{number}", if number % 2 == 0 { "adhoc" } else { "eval" });
            let delay_ms = 750.0 * seconds * f64::from(number) / f64::from(self.other_jobs);
            let healthy = Serve::healthy(&job, u64::from(number) + 1, self.start_ms + delay_ms as i64);
            Serve { seconds: seconds / 4.0, replicas: 1, ..healthy }
        });
        std::iter::once(main).chain(others).collect()
    }
}
