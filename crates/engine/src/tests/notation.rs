//! Reads the compact notation for series that `tests/cases/README.md` describes.

use finelog_collect::{Kind, Row, labels_json};

use super::EPOCH;

const RESOURCE_KEYS: [&str; 3] = ["job_id", "task_id", "attempt"];

pub fn seconds(text: &str) -> i64 {
    (text.parse::<f64>().unwrap_or_else(|_| panic!("`{text}` is not a number of seconds")) * 1000.0).round() as i64
}

/// `{a=b,c=d}` as pairs.
pub fn labels(text: &str) -> Vec<(String, String)> {
    let pairs = text.trim_matches(['{', '}']).split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// One row of the `form` that a case names, at `time` after the tests' epoch.
pub fn row(form: &str, name: &str, labels: &[(String, String)], time: i64, value: f64, record_index: i64) -> Row {
    let (kind, source_kind, temporality) = match form {
        "counter" | "histogram" | "summary" => (Kind::Gauge, form, "cumulative_snapshot"),
        "gauge" => (Kind::Gauge, form, "current_snapshot"),
        "delta" => (Kind::Counter, "", ""),
        "observation" => (Kind::Histogram, "", ""),
        "event" => (Kind::Event, "", ""),
        other => panic!("unknown form `{other}`"),
    };
    let sources = [("source_kind", source_kind), ("source_temporality", temporality)]
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    let own = || labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    Row {
        timestamp_ms: EPOCH + time,
        batch_id: "batch".into(),
        record_index,
        service: "vllm".into(),
        kind,
        name: name.into(),
        value: Some(value),
        body_json: None,
        unit: None,
        resource_json: labels_json(own().filter(|(key, _)| RESOURCE_KEYS.contains(key))),
        attributes_json: labels_json(
            sources.chain(own().filter(|(key, _)| !RESOURCE_KEYS.contains(key) && *key != "cluster")),
        ),
        cluster: own().find(|(key, _)| *key == "cluster").map(|(_, cluster)| cluster.into()),
    }
}

/// Adds the rows of a line such as `counter tokens_total{task_id=a} every 60 = 0 10 _ 30!`.
pub fn add_series(line: &str, rows: &mut Vec<Row>) {
    let (head, samples) = line.split_once(" = ").unwrap_or_else(|| panic!("no ` = ` in `{line}`"));
    let words: Vec<&str> = head.split_whitespace().collect();
    let option = |name| words.iter().position(|word| *word == name).map(|at| words[at + 1]);
    let (form, (name, own)) =
        (words[0], words[1].split_once('{').map_or((words[1], Vec::new()), |(name, rest)| (name, labels(rest))));
    let (every, spread) = (option("every").map_or(15_000, seconds), option("spread").map_or(0, seconds));
    let mut components: Vec<(String, Vec<(String, String)>)> = Vec::new();
    for le in option("le").into_iter().flat_map(|bounds| bounds.split(',')) {
        components.push((format!("{name}_bucket"), [&own[..], &[("le".into(), le.into())]].concat()));
    }
    let endings: &[&str] = if ["histogram", "summary"].contains(&form) { &["_count", "_sum"] } else { &[""] };
    components.extend(endings.iter().map(|ending| (format!("{name}{ending}"), own.clone())));

    let mut time = -every;
    for sample in samples.split_whitespace() {
        let (at, values) = sample.split_once(':').map_or((time + every, sample), |(at, values)| (seconds(at), values));
        time = at;
        if form == "event" {
            let body = format!("{{{}}}", values.trim_end_matches('!').replace('=', ":"));
            let row = Row { value: None, body_json: Some(body), ..row(form, name, &own, at, 0.0, rows.len() as i64) };
            rows.extend(std::iter::repeat_n(row, if sample.ends_with('!') { 2 } else { 1 }));
            continue;
        }
        for (nth, (value, (name, labels))) in (0..).zip(values.trim_end_matches('!').split([',', '/']).zip(&components))
        {
            if value != "_" {
                let row = row(form, name, labels, at + nth * spread, value.parse().unwrap(), rows.len() as i64);
                rows.extend(std::iter::repeat_n(row, if sample.ends_with('!') { 2 } else { 1 }));
            }
        }
    }
}
