//! One row of Finelog's telemetry table, as a producer sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_vllm::log::Level;

/// What a row's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The value is a snapshot. Every Prometheus sample has this kind, whatever its family's type.
    Gauge,
    /// The value is a delta, not a running total.
    Counter,
    /// The value is a single observation.
    Histogram,
    /// The row has a JSON body instead of a value.
    Event,
    /// The row belongs in the table `log`. [`Row::of_line`] says what its fields hold.
    Line,
}

impl Kind {
    /// Those of a telemetry table.
    pub const ALL: [Kind; 4] = [Kind::Gauge, Kind::Counter, Kind::Histogram, Kind::Event];

    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Gauge => "gauge",
            Kind::Counter => "counter",
            Kind::Histogram => "histogram",
            Kind::Event => "event",
            Kind::Line => "line",
        }
    }
}

/// A telemetry row, less what the store adds: `seq` and the columns promoted from the resource.
///
/// Rows of one series should share their `Arc`s. The segment writer is faster when they do.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub timestamp_ms: i64,
    pub batch_id: Arc<str>,
    pub record_index: i64,
    pub service: Arc<str>,
    pub kind: Kind,
    pub name: Arc<str>,
    pub value: Option<f64>,
    pub body_json: Option<String>,
    pub unit: Option<Arc<str>>,
    pub resource_json: Arc<str>,
    pub attributes_json: Arc<str>,
    pub cluster: Option<Arc<str>>,
}

impl Row {
    /// A line of a log, in a row so that it shares the rows' way to the store. `name` is its key, `service` its source,
    /// and `body_json` its plain text.
    pub fn of_line(key: &Arc<str>, source: &Arc<str>, timestamp_ms: i64, text: String) -> Self {
        Self {
            timestamp_ms,
            batch_id: Arc::default(),
            record_index: 0,
            service: Arc::clone(source),
            kind: Kind::Line,
            name: Arc::clone(key),
            value: None,
            body_json: Some(text),
            unit: None,
            resource_json: Arc::default(),
            attributes_json: Arc::default(),
            cluster: None,
        }
    }

    pub fn is_line(&self) -> bool {
        self.kind == Kind::Line
    }

    /// The text of a line.
    pub fn text(&self) -> &str {
        self.body_json.as_deref().unwrap_or_default()
    }

    /// The level that a line gives itself.
    pub fn level(&self) -> Level {
        Level::in_line(self.text()).unwrap_or(Level::Unknown)
    }
}

/// Labels as Finelog stores them: compact and sorted by key, so that equal text means equal labels.
///
/// Of two pairs with one key, the later wins.
pub fn labels_json<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Arc<str> {
    let pairs: Vec<(K, V)> = pairs.into_iter().collect();
    let mut sorted = BTreeMap::new();
    for (key, value) in &pairs {
        sorted.insert(key.as_ref(), value.as_ref());
    }
    // A map of strings always serialises.
    serde_json::to_string(&sorted).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_compact_sorted_and_escaped() {
        let json = labels_json([("b", "old"), ("a", "\"é\"\n"), ("B", "1"), ("b", "new")]);
        assert_eq!(&*json, r#"{"B":"1","a":"\"é\"\n","b":"new"}"#);
    }
}
