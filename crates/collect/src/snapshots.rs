//! Turns one endpoint's successive scrapes into rows: samples, first zeros and the collector's health.

use std::fmt::Write;
use std::sync::Arc;

use finelog_vllm::catalogue::SOURCE_AVAILABLE;

use super::replica::Replica;
use super::report::Reporter;
use super::row::{Kind, Row, labels_json};
use super::scrape::{Sample, Scrape};
use super::series::snapshot_attributes;
use super::zeros::{ZeroTimes, Zeros};

/// What went wrong after the scrape, on the way to the destination.
#[derive(Debug, Clone, Copy, Default)]
pub struct Losses {
    /// The number of writes that have failed since the collection began.
    pub failed_writes: u64,
    /// The number of rows that were dropped since the last report.
    pub dropped_rows: u64,
}

pub struct Snapshots {
    replica: Replica,
    zeros: Zeros,
    failed_scrapes: u64,
}

impl Snapshots {
    pub fn new(replica: Replica, reporter: Reporter) -> Self {
        Self { replica, zeros: Zeros::new(reporter), failed_scrapes: 0 }
    }

    /// The rows of the next scrape, after a zero for each series that has begun since the last.
    pub fn scraped(&mut self, scrape: &Scrape, losses: Losses) -> Vec<Row> {
        let zero_times = self.zeros.before(scrape);
        let [zeros, values] = self.rows(&scrape.samples, scrape.time_ms, &zero_times);
        let health = self.health(scrape.time_ms, Some((values.len(), scrape.oversized)), losses);
        // Kept families have batches of their own, so that an import with another `--keep` repeats none of vLLM's rows.
        let kept = self.rows(&scrape.kept.samples, scrape.time_ms, &zero_times);
        [zeros, values, health].into_iter().chain(kept).flat_map(|rows| self.batch(rows)).collect()
    }

    /// The rows of the samples' zeros, and those of their values.
    fn rows(&self, samples: &[Sample], time_ms: i64, zero_times: &ZeroTimes) -> [Vec<Row>; 2] {
        let (mut zeros, mut values) = (Vec::new(), Vec::with_capacity(samples.len()));
        // Finelog's collector stores the empty string as a sample's unit.
        let no_unit: Arc<str> = "".into();
        for Sample { series, value, timestamp_ms, .. } in samples {
            let snapshot = |time, value| Row {
                value: Some(value),
                unit: Some(Arc::clone(&no_unit)),
                ..self.replica.row(time, Kind::Gauge, Arc::clone(&series.name), Arc::clone(&series.attributes_json))
            };
            if value.is_finite() {
                let time = timestamp_ms.unwrap_or(time_ms);
                zeros.extend(
                    zero_times.get(series).filter(|zero_ms| **zero_ms < time).map(|zero_ms| snapshot(*zero_ms, 0.0)),
                );
                values.push(snapshot(time, *value));
            }
        }
        [zeros, values]
    }

    /// The rows that record a scrape that failed.
    pub fn failed(&mut self, time_ms: i64, losses: Losses) -> Vec<Row> {
        self.failed_scrapes += 1;
        self.batch(self.health(time_ms, None, losses))
    }

    fn health(&self, time_ms: i64, kept_and_oversized: Option<(usize, usize)>, losses: Losses) -> Vec<Row> {
        let row = |name: &str, unit: &str, label: Option<(&str, &str)>, value: u64| {
            let cumulative = name == "prometheus_stage_failures";
            let attributes = snapshot_attributes(if cumulative { "counter" } else { "gauge" }, cumulative);
            let row =
                self.replica.row(time_ms, Kind::Gauge, name.into(), labels_json(attributes.into_iter().chain(label)));
            Row { value: Some(value as f64), unit: Some(unit.into()), ..row }
        };
        let failures = |stage, count| row("prometheus_stage_failures", "{failure}", Some(("stage", stage)), count);
        let dropped =
            |reason, count| row("prometheus_dropped_samples", "{sample}", Some(("drop_reason", reason)), count);
        let (kept, oversized) = kept_and_oversized.unwrap_or_default();
        vec![
            row(SOURCE_AVAILABLE, "", None, kept_and_oversized.is_some().into()),
            failures("scrape", self.failed_scrapes),
            failures("process", 0),
            failures("publish", losses.failed_writes),
            row("prometheus_enqueued_samples", "{sample}", None, kept as u64),
            dropped("sample_limit", oversized as u64),
            dropped("telemetry_loss", losses.dropped_rows),
        ]
    }

    /// Numbers the rows as one batch, named after its content.
    fn batch(&self, mut rows: Vec<Row>) -> Vec<Row> {
        let mut content = String::new();
        for Row { timestamp_ms, name, attributes_json, value, .. } in &rows {
            // Writing to a string cannot fail.
            let _ =
                writeln!(content, "{timestamp_ms} {name} {attributes_json} {}", value.unwrap_or_default().to_bits());
        }
        let batch_id = self.replica.batch_id(&content);
        for (record_index, row) in (0..).zip(&mut rows) {
            (row.batch_id, row.record_index) = (Arc::clone(&batch_id), record_index);
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrape::read_page;

    /// The samples as `time name value`, for one page a second. None is a scrape that failed.
    fn run(pages: &[Option<&str>]) -> Vec<String> {
        let mut snapshots = Snapshots::new(Replica::new("job", "0").unwrap(), Reporter::new(drop));
        let types = "# TYPE vllm:a_total counter\n# TYPE vllm:g gauge\n# TYPE vllm:h histogram\nother 1\n";
        let rows = (1..).zip(pages).flat_map(|(time_ms, page)| match page {
            Some(page) => {
                let samples = read_page(format!("{types}{page}")).unwrap().samples;
                snapshots.scraped(&Scrape { time_ms, samples, ..Scrape::default() }, Losses::default())
            }
            None => snapshots.failed(time_ms, Losses::default()),
        });
        rows.filter(|row| !row.name.starts_with("prometheus_"))
            .map(|row| format!("{} {} {}", row.timestamp_ms, row.name, row.value.unwrap()))
            .collect()
    }

    #[test]
    fn a_new_cumulative_series_gets_a_zero_at_the_last_good_scrape() {
        let rows = run(&[Some(""), None, Some("vllm:a_total 5\nvllm:g 2\nvllm:h_count 1\nray_vllm:prompt_tokens 9")]);
        assert_eq!(rows[..3], ["1 a_total 0", "1 h_count 0", "1 ray_vllm:prompt_tokens 0"]);
        assert_eq!(rows[3..], ["3 a_total 5", "3 g 2", "3 h_count 1", "3 ray_vllm:prompt_tokens 9"]);
    }

    #[test]
    fn the_first_good_scrape_gets_no_zeros() {
        assert_eq!(run(&[None, Some("vllm:a_total 5")]), ["2 a_total 5"]);
    }

    #[test]
    fn a_series_that_missed_a_scrape_gets_no_zero() {
        assert_eq!(run(&[Some("vllm:a_total 5"), Some(""), Some("vllm:a_total 7")]), ["1 a_total 5", "3 a_total 7"]);
    }

    #[test]
    fn a_value_that_is_not_finite_is_shown_but_not_stored() {
        assert_eq!(run(&[Some("vllm:a_total NaN\nvllm:g +Inf"), Some("vllm:a_total 7")]), ["2 a_total 7"]);
    }
}
