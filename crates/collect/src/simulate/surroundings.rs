//! What Marin would store beside simulated serves: their tasks' logs, their nodes' telemetry and their task events.
//!
//! All of it follows from the serves' rows and incidents. The logs have none of the lines that hold numbers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use chrono::DateTime;
use finelog_model::error::Result;
use finelog_vllm::catalogue::HEARTBEAT;
use finelog_vllm::nodes::{GPU, NODE};
use serde_json::Value;

use super::serve::{Incident, Serve};
use crate::{Kind, Row, labels_json};

/// The `source` of the lines and the events.
pub const SIMULATED: &str = "simulated";

const GPUS: usize = 2;
const GIB: f64 = (1u64 << 30) as f64;

const STARTING: [(&str, &str); 3] = [
    ("INFO", "Loading the model's weights"),
    ("WARNING", "The model's generation config overrides the default sampling parameters"),
    ("INFO", "Listening on port 8000"),
];

const DYING: [&str; 4] = [
    "The engine has met a fatal error.",
    "Traceback (most recent call last):",
    "  File \"model_runner.py\", line 1204, in execute_model",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.95 GiB.",
];

#[derive(Default)]
pub struct Surroundings {
    pub lines: Vec<Row>,
    pub node_rows: Vec<Row>,
    /// The time and the task of each death.
    deaths: Vec<(i64, String)>,
    /// Each task's count of preemptions at its latest scrape.
    preemptions: HashMap<String, f64>,
    /// The minute in which each node last reported.
    minutes: HashMap<String, i64>,
}

impl Surroundings {
    /// Begins with the starts and the deaths of `serves`. Each has one attempt.
    pub fn of(serves: &[Serve]) -> Self {
        let mut all = Self::default();
        for (serve, replica) in serves.iter().flat_map(|serve| (0..serve.replicas).map(move |index| (serve, index))) {
            let (task, mut starts) = (format!("{}/{replica}", serve.job), vec![serve.start_ms]);
            for (_, incident) in serve.incidents.iter().filter(|(own, _)| *own == replica) {
                if let Incident::Restart { down, .. } = incident {
                    for text in DYING {
                        all.log(&task, serve.time_ms(down.start), "ERROR", text);
                    }
                    all.deaths.push((serve.time_ms(down.start) + 2000, task.clone()));
                    starts.push(serve.time_ms(down.end) - 1000);
                }
            }
            for (start_ms, (level, text)) in itertools::iproduct!(starts, STARTING) {
                all.log(&task, start_ms, level, text);
            }
        }
        all
    }

    /// Adds what goes with the serves' next `rows`.
    pub fn follow(&mut self, rows: &[Row]) {
        for row in
            rows.iter().filter(|row| row.name.ends_with(HEARTBEAT) || row.name.ends_with("num_preemptions_total"))
        {
            let resource: Value = serde_json::from_str(&row.resource_json).unwrap_or_default();
            let (task, time_ms) = (resource["task_id"].as_str().unwrap_or_default(), row.timestamp_ms);
            let value = row.value.unwrap_or_default();
            if !row.name.ends_with(HEARTBEAT) {
                let new = value - self.preemptions.insert(task.to_owned(), value).unwrap_or(value);
                if new > 0.0 {
                    self.log(task, time_ms, "WARNING", &format!("The KV cache is full: preempted {new} requests"));
                }
                continue;
            }
            self.log(task, time_ms, "INFO", "\"GET /metrics HTTP/1.1\" 200 OK");
            if let Some(node) = resource[NODE].as_str()
                && self.minutes.insert(node.to_owned(), time_ms / 60_000) != Some(time_ms / 60_000)
            {
                self.report(node, time_ms, value / (value + 8.0));
            }
        }
    }

    /// The columns of `iris.task_event` that say why a task died.
    pub fn task_events(&self) -> Result<RecordBatch> {
        let same = |text| Arc::new(StringArray::from_iter_values(self.deaths.iter().map(|_| text))) as ArrayRef;
        Ok(RecordBatch::try_from_iter([
            ("seq", Arc::new(Int64Array::from_iter_values(1..=self.deaths.len() as i64)) as ArrayRef),
            ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(self.deaths.iter().map(|death| death.0)))),
            ("task_id", Arc::new(StringArray::from_iter_values(self.deaths.iter().map(|death| &death.1)))),
            ("attempt_id", Arc::new(Int32Array::from_value(0, self.deaths.len()))),
            ("type", same("Warning")),
            ("reason", same("Error")),
            ("message", same("the container exited with code 1")),
            ("source", same(SIMULATED)),
        ])?)
    }

    fn log(&mut self, task: &str, time_ms: i64, level: &str, text: &str) {
        let time = DateTime::from_timestamp_millis(time_ms).unwrap_or_default().format("%m-%d %H:%M:%S");
        self.lines.push(Row::of_line(
            &format!("{task}:0").into(),
            &SIMULATED.into(),
            time_ms,
            format!("{level} {time} [serve.py:1] {text}"),
        ));
    }

    /// `load` is between 0 and 1.
    fn report(&mut self, node: &str, time_ms: i64, load: f64) {
        let host = [
            ("node_cpu_utilization_percent", 8.0 + 22.0 * load),
            ("node_memory_used_bytes", (60.0 + 10.0 * load) * GIB),
            ("node_memory_total_bytes", 512.0 * GIB),
        ];
        let gpu = |index| {
            let load = load * (1.0 - 0.04 * index as f64);
            let values = [
                ("gpu_utilization_percent", 100.0 * load),
                ("gpu_sm_active_ratio", 0.8 * load),
                ("gpu_memory_used_bytes", 72.0 * GIB),
                ("gpu_memory_total_bytes", 80.0 * GIB),
                ("gpu_power_watts", 90.0 + 480.0 * load),
                ("gpu_power_limit_watts", 700.0),
                ("gpu_temperature_celsius", 35.0 + 35.0 * load),
            ];
            values.map(|reading| (Some(format!("{index}")), reading))
        };
        let (batch_id, resource_json): (Arc<str>, _) =
            (format!("{node} {time_ms}").into(), labels_json([(NODE, node), (SIMULATED, "true")]));
        let readings = host.map(|reading| (None, reading)).into_iter().chain((0..GPUS).flat_map(gpu));
        for (record_index, (gpu, (name, value))) in (0..).zip(readings) {
            self.node_rows.push(Row {
                timestamp_ms: time_ms,
                batch_id: Arc::clone(&batch_id),
                record_index,
                service: "iris-node-agent".into(),
                kind: Kind::Gauge,
                name: name.into(),
                value: Some(value),
                body_json: None,
                unit: None,
                resource_json: Arc::clone(&resource_json),
                attributes_json: labels_json(gpu.map(|index| (GPU, index))),
                cluster: None,
            });
        }
    }
}
