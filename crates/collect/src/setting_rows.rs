//! Stores the engine's settings as rows.
//!
//! They are stored again and again, with each scrape and in each minute of a log, so that any time range finds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_vllm::settings::{self, Setting, Source};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::replica::Replica;
use super::report::Reporter;
use super::row::{Kind, Row, labels_json};
use super::series::snapshot_attributes;
use finelog_vllm::log::settings_line::SettingsLine;

const MINUTE_MS: i64 = 60_000;

/// Refuses two values for one setting, and warns of a name that may be mistyped.
pub fn check_given(given: &[Setting], reporter: &Reporter) -> Result<()> {
    if let Some(twice) = given.iter().sorted().dedup().duplicates_by(|setting| &setting.name).next() {
        return Err(Error::invalid(format!("--setting gives {} two values", twice.name)));
    }
    for Setting { name, .. } in given.iter().filter(|setting| !setting.is_known()) {
        reporter.warn(format!(
            "--setting {name} is stored and shown, but the diagnosis does not read it, as it does max_num_seqs, \
             max_num_batched_tokens and max_loras"
        ));
    }
    Ok(())
}

pub fn attributes(setting: &Setting, source: Source, ray_replica: Option<&str>) -> Arc<str> {
    let own = [("setting", setting.name.as_str()), ("value", &setting.value), ("source", source.as_str())];
    labels_json(
        own.into_iter().chain(ray_replica.map(|id| ("ReplicaId", id))).chain(snapshot_attributes("gauge", false)),
    )
}

fn row(replica: &Replica, time_ms: i64, attributes: Arc<str>) -> Row {
    let batch_id = replica.batch_id(&format!("setting {time_ms} {attributes}"));
    Row { batch_id, value: Some(1.0), ..replica.row(time_ms, Kind::Gauge, settings::METRIC.into(), attributes) }
}

/// The rows of the settings that the user gave.
pub fn of_given(replica: &Replica, given: &[Setting], time_ms: i64) -> Vec<Row> {
    given.iter().map(|setting| row(replica, time_ms, attributes(setting, Source::Flag, None))).collect()
}

/// The settings that a log has given so far.
pub struct LogSettings {
    replica: Replica,
    given: Vec<Setting>,
    /// By the Ray actor, or `None` outside Ray.
    runs: HashMap<Option<String>, Run>,
    /// The time of the latest rows, and their labels. A starting engine gives several lines of settings in one second.
    latest: (i64, HashSet<Arc<str>>),
}

#[derive(Default)]
struct Run {
    values: BTreeMap<String, String>,
    /// The minute in which they were last stored.
    minute: Option<i64>,
}

impl LogSettings {
    pub fn new(replica: Replica, given: Vec<Setting>) -> Self {
        Self { replica, given, runs: HashMap::default(), latest: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty() && self.runs.is_empty()
    }

    pub fn learn(&mut self, actor: Option<String>, line: &SettingsLine, time_ms: Option<i64>) {
        let run = self.runs.entry(actor).or_default();
        line.update(&mut run.values, time_ms);
        run.minute = None;
    }

    /// Adds the actor's settings to `rows`, if they have changed or were last stored in another minute.
    pub fn store(&mut self, actor: &Option<String>, ray_replica: Option<&str>, time_ms: i64, rows: &mut Vec<Row>) {
        if !self.runs.contains_key(actor) {
            self.runs.insert(actor.clone(), Run::default());
        }
        let minute = Some(time_ms.div_euclid(MINUTE_MS));
        let Some(run) = self.runs.get_mut(actor).filter(|run| run.minute != minute) else { return };
        run.minute = minute;
        if self.latest.0 != time_ms {
            self.latest = (time_ms, HashSet::default());
        }
        let logged = run.values.iter().map(|(name, value)| Setting { name: name.clone(), value: value.clone() });
        let logged = logged.map(|setting| row(&self.replica, time_ms, attributes(&setting, Source::Log, ray_replica)));
        let all = logged.chain(of_given(&self.replica, &self.given, time_ms));
        rows.extend(all.filter(|row| self.latest.1.insert(Arc::clone(&row.attributes_json))));
    }
}
