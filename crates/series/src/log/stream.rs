//! Who wrote a line: one output of one attempt at a task.

use std::collections::BTreeSet;

/// The `source` of the lines that `collect` and `import` keep. Their steps and status lines are stored as rows too.
pub const COLLECTED: &str = "collected";

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream {
    pub cluster: String,
    pub key: String,
    /// Such as `stdout` or `stderr`.
    pub source: String,
}

/// What the keys of these jobs' tasks begin with. So do those of their child jobs.
pub fn prefixes_of_jobs(jobs: &BTreeSet<String>) -> BTreeSet<String> {
    jobs.iter().map(|job| if job.is_empty() { String::new() } else { format!("{job}/") }).collect()
}

impl Stream {
    pub const LABELS: [&'static str; 6] = ["attempt", "cluster", "job_id", "replica", "source", "task_id"];

    pub(super) fn new([cluster, key, source]: [&str; 3]) -> Self {
        let cluster = if cluster.is_empty() { "local" } else { cluster };
        Self { cluster: cluster.to_owned(), key: key.to_owned(), source: source.to_owned() }
    }

    fn task_and_attempt(&self) -> (&str, &str) {
        let is_number = |(_, attempt): &(&str, &str)| attempt.parse::<u64>().is_ok();
        self.key.rsplit_once(':').filter(is_number).unwrap_or((&self.key, ""))
    }

    pub fn task(&self) -> &str {
        self.task_and_attempt().0
    }

    pub fn job(&self) -> &str {
        self.task().rsplit_once('/').map_or("", |(job, _)| job)
    }

    /// The value of one of the [`Self::LABELS`], or the empty string. A `replica` is the start of its engines' names.
    pub fn label(&self, key: &str) -> String {
        let within_job = self.task().rsplit('/').next().unwrap_or_default();
        match key {
            "attempt" => self.task_and_attempt().1,
            "cluster" => &self.cluster,
            "job_id" => self.job(),
            "replica" if self.cluster != "local" => return format!("{}/{within_job}", self.cluster),
            "replica" => within_job,
            "source" => &self.source,
            "task_id" => self.task(),
            _ => "",
        }
        .to_owned()
    }

    /// The labels among `keys` that it has, as Finelog stores labels.
    pub fn labels_json(&self, keys: &[&str]) -> String {
        let labels = keys.iter().map(|key| (*key, self.label(key))).filter(|(_, value)| !value.is_empty());
        serde_json::Value::from_iter(labels).to_string()
    }
}
