//! Finelog's collector beside one process: it turns scrapes and scheduler steps into batches of rows.

use std::sync::Arc;

use finelog_vllm::catalogue::SOURCE_AVAILABLE;
use finelog_vllm::nodes::NODE;
use finelog_vllm::requests::{OBSERVER, REQUEST_ROW, SERVER};
use finelog_vllm::settings::{self, Setting, Source};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::engine::SchedulerStep;
use super::meters::{Meters, Metric, Reading, counter, gauge};
use super::serve::{EngineSettings, Serve};
use super::truth::Finished;
use crate::requests::Request;
use crate::{Kind, Row, labels_json, setting_rows};

/// The collector reads its clock for every row, so a scrape is stamped over several milliseconds.
const ROWS_PER_MS: std::ops::Range<f64> = 25.0..60.0;

/// What the network adds to the times that a client measures.
const NETWORK_SECONDS: f64 = 0.02;

type Labels = Vec<(&'static str, String)>;

/// The name and labels of one series.
type Identity = (Arc<str>, Arc<str>);

pub struct Collector {
    serve: Arc<Serve>,
    random: ChaCha8Rng,
    service: Arc<str>,
    resource: Arc<str>,
    engine_labels: Labels,
    /// The series of each metric. They are built once, because metrics come in the same order in every scrape.
    engine_series: Vec<Vec<Identity>>,
    health_series: Vec<Vec<Identity>>,
    setting_series: Vec<Identity>,
    failed_scrapes: f64,
}

impl Collector {
    pub fn new(serve: Arc<Serve>, replica: usize, attempt: u32, mut random: ChaCha8Rng) -> Self {
        let resource = [
            ("job_id", serve.job.clone()),
            ("run_id", serve.job.clone()),
            ("task_id", format!("{}/{replica}", serve.job)),
            ("attempt", attempt.to_string()),
            ("simulated", "true".to_owned()),
        ];
        let resource = labels_json(resource.into_iter().chain(serve.has_nodes.then(|| (NODE, serve.node(replica)))));
        let mut engine_labels = vec![("engine", "0".to_owned()), ("model_name", serve.model.clone())];
        if serve.telemetry.through_ray {
            engine_labels.extend([
                ("Component", "core_worker".to_owned()),
                ("NodeAddress", format!("192.0.2.{}", replica + 1)),
                ("ReplicaId", format!("r{replica}")),
                ("SessionName", "session_simulated".to_owned()),
                ("Version", "2.55.0".to_owned()),
                ("WorkerId", format!("{:032x}", random.random::<u128>())),
            ]);
        }
        let (engine_series, health_series) = Default::default();
        let service = "vllm".into();
        let setting_series = if serve.telemetry.settings { settings_of(&serve.engine) } else { Vec::new() };
        Self {
            serve,
            random,
            service,
            resource,
            engine_labels,
            engine_series,
            health_series,
            setting_series,
            failed_scrapes: 0.0,
        }
    }

    /// Makes the rows of one poll. `meters` is `None` if the scrape failed, and a `cut` scrape loses its histograms.
    pub fn poll(&mut self, time: f64, meters: Option<&Meters>, cut: bool) -> Vec<Row> {
        let telemetry = self.serve.telemetry;
        let ray = telemetry.through_ray;
        let mut metrics = meters.map(Meters::default_families).unwrap_or_default();
        if telemetry.all_families {
            metrics.extend(meters.map(Meters::other_families).unwrap_or_default());
        }
        if self.engine_series.is_empty() {
            let prefix = if ray { "ray_vllm_" } else { "" };
            self.engine_series = metrics.iter().map(|metric| series_of(metric, prefix, &self.engine_labels)).collect();
        }

        let mut samples: Vec<(&Identity, f64)> = Vec::new();
        let mut dropped = 0;
        for (metric, series) in metrics.iter().zip(&self.engine_series) {
            match metric.reading {
                // Ray exports nothing of a counter or a histogram until its first event.
                Reading::Counter(value) if ray && value == 0.0 => {}
                Reading::Histogram(histogram) if ray && histogram.counts.iter().all(|count| *count == 0.0) => {}
                Reading::Histogram(_) if cut => dropped += series.len(),
                Reading::Counter(value) | Reading::Gauge(value) => samples.extend(series.iter().zip([value])),
                Reading::Histogram(histogram) => {
                    let mut count = 0.0;
                    for (bucket, observations) in series.iter().zip(&histogram.counts) {
                        count += observations;
                        samples.push((bucket, count));
                    }
                    let sum = if ray { histogram.midpoint_sum() } else { histogram.sum };
                    samples.extend(series.iter().skip(histogram.counts.len()).zip([count, sum]));
                }
            }
        }

        samples.extend(self.setting_series.iter().filter(|_| meters.is_some()).map(|series| (series, 1.0)));
        self.failed_scrapes += f64::from(meters.is_none());
        if telemetry.all_families {
            let health = health(meters.is_some(), self.failed_scrapes, dropped);
            if self.health_series.is_empty() {
                self.health_series = health.iter().map(|metric| series_of(metric, "", &[])).collect();
            }
            for (metric, series) in health.iter().zip(&self.health_series) {
                if let Reading::Counter(value) | Reading::Gauge(value) = metric.reading {
                    samples.extend(series.iter().zip([value]));
                }
            }
        }

        let batch_id = batch_id(&mut self.random);
        let (start_ms, rows_per_ms) = (self.serve.time_ms(time), self.random.random_range(ROWS_PER_MS));
        let rows = samples.into_iter().enumerate().map(|(index, (series, value))| {
            let timestamp_ms = start_ms + (index as f64 / rows_per_ms) as i64;
            Row { value: Some(value), ..self.row(&batch_id, index, timestamp_ms, series) }
        });
        rows.collect()
    }

    /// Makes an `iteration` row for each of `steps`.
    pub fn log(&mut self, steps: &[SchedulerStep]) -> Vec<Row> {
        let batch_id = batch_id(&mut self.random);
        let series = ("iteration".into(), labels_json(self.engine_labels.clone()));
        let rows = steps.iter().enumerate().map(|(index, step)| {
            let body = format!(
                r#"{{"decode_requests":{},"decode_tokens":{},"elapsed_ms":{:.2},"index":{},"prefill_requests":{},"prefill_tokens":{}}}"#,
                step.decode_requests,
                step.decode_tokens,
                step.seconds * 1000.0,
                step.index,
                step.prefill_requests,
                step.prefill_tokens
            );
            let row = self.row(&batch_id, index, self.serve.time_ms(step.ended), &series);
            Row { kind: Kind::Event, body_json: Some(body), ..row }
        });
        rows.collect()
    }

    /// Makes a `request` row for each of `finished`. It draws no random number, so the other rows do not depend on it.
    pub fn requests<'a>(&self, observer: &str, finished: impl Iterator<Item = &'a Finished>) -> Vec<Row> {
        let series = (REQUEST_ROW[2].into(), labels_json([(OBSERVER, observer)]));
        let (is_server, mut batch_id) = (observer == SERVER, None);
        let outside = if is_server { 0.0 } else { NETWORK_SECONDS };
        let rows = finished.enumerate().map(|(index, request)| {
            let id = |text: String| uuid::Uuid::new_v5(&uuid::Uuid::nil(), text.as_bytes()).to_string();
            let place = format!("{} {} {index}", self.resource, request.ended);
            let batch_id = batch_id.get_or_insert_with(|| id(format!("{place} {observer}")).into());
            let body = Request {
                decode_s: Some(request.decode),
                error: None,
                first_token_s: Some(request.first_token + outside),
                latency_s: Some(request.latency + outside),
                output_tokens: Some(request.output_tokens),
                prefill_s: is_server.then_some(request.prefill),
                prompt_tokens: Some(request.prompt_tokens),
                queue_s: is_server.then_some(request.queue),
                request_id: format!("cmpl-{}", &id(place)[..8]),
                start_ms: Some(self.serve.time_ms(request.ended - request.latency - outside)),
            };
            let row = self.row(batch_id, index, self.serve.time_ms(request.ended), &series);
            Row { kind: Kind::Event, body_json: Some(body.body_json()), ..row }
        });
        rows.collect()
    }

    fn row(&self, batch_id: &Arc<str>, index: usize, timestamp_ms: i64, (name, attributes): &Identity) -> Row {
        Row {
            timestamp_ms,
            batch_id: batch_id.clone(),
            record_index: index as i64,
            service: self.service.clone(),
            kind: Kind::Gauge,
            name: name.clone(),
            value: None,
            body_json: None,
            unit: None,
            resource_json: self.resource.clone(),
            attributes_json: attributes.clone(),
            cluster: None,
        }
    }
}

fn batch_id(random: &mut ChaCha8Rng) -> Arc<str> {
    uuid::Builder::from_random_bytes(random.random()).into_uuid().to_string().into()
}

fn settings_of(engine: &EngineSettings) -> Vec<Identity> {
    let limits = [
        (settings::MAX_NUM_SEQS, engine.max_num_seqs as u64),
        (settings::MAX_NUM_BATCHED_TOKENS, engine.max_num_batched_tokens),
        (settings::MAX_LORAS, engine.max_loras.into()),
        (settings::MAX_MODEL_LEN, engine.max_model_len),
        (settings::KV_CACHE_TOKENS, engine.kv_cache_tokens),
    ];
    let series = |(name, value): (&str, u64)| {
        let setting = Setting { name: name.to_owned(), value: value.to_string() };
        (settings::METRIC.into(), setting_rows::attributes(&setting, Source::Log, None))
    };
    limits.map(series).into()
}

/// What the collector reports about itself.
fn health(available: bool, failed_scrapes: f64, dropped_samples: usize) -> [Metric<'static>; 6] {
    [
        gauge(SOURCE_AVAILABLE, f64::from(available)),
        counter("prometheus_stage_failures", failed_scrapes).with("stage", "scrape"),
        counter("prometheus_stage_failures", 0.0).with("stage", "process"),
        counter("prometheus_stage_failures", 0.0).with("stage", "publish"),
        gauge("prometheus_dropped_samples", dropped_samples as f64).with("drop_reason", "sample_limit"),
        gauge("prometheus_dropped_samples", 0.0).with("drop_reason", "telemetry_loss"),
    ]
}

/// A metric's series: for a histogram its buckets, then its count, then its sum.
fn series_of(metric: &Metric, prefix: &str, shared: &[(&'static str, String)]) -> Vec<Identity> {
    let (kind, temporality) = match metric.reading {
        Reading::Gauge(_) => ("gauge", "current_snapshot"),
        Reading::Counter(_) => ("counter", "cumulative_snapshot"),
        Reading::Histogram(_) => ("histogram", "cumulative_snapshot"),
    };
    let name = |suffix: &str| Arc::<str>::from(format!("{prefix}{}{suffix}", metric.name));
    let attributes = |le: Option<&str>| {
        let own = shared.iter().chain(&metric.labels).map(|(key, value)| (*key, value.as_str()));
        let source = [("metric_source", "vllm"), ("source_kind", kind), ("source_temporality", temporality)];
        labels_json(own.chain(source).chain(le.map(|le| ("le", le))))
    };
    let Reading::Histogram(histogram) = metric.reading else {
        return vec![(name(""), attributes(None))];
    };
    let bucket = name("_bucket");
    let bounds = histogram.bounds.iter().map(|bound| format!("{bound:?}")).chain(["+Inf".to_owned()]);
    let buckets = bounds.map(|le| (bucket.clone(), attributes(Some(&le))));
    buckets.chain(["_count", "_sum"].map(|suffix| (name(suffix), attributes(None)))).collect()
}
