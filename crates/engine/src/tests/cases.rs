//! Runs the text cases in `tests/cases`, natively, in plain SQL, as the SQL that is shown, and on workers.

use finelog_model::answer::Body;
use serde_json::{Value, json};

use super::notation::{add_series, labels, seconds};
use super::workers::Cluster;
use super::{Point, assert_same, open, points, request, rows, sql, store_of};
use crate::{Datasource, Placement};

/// A query, and the lines after it.
#[derive(Default)]
struct Check {
    line: String,
    points: Vec<Point>,
    rows: Vec<String>,
    notices: Vec<String>,
    error: Option<String>,
}

async fn run_file(name: &str) {
    let text =
        std::fs::read_to_string(format!("{}/../../tests/cases/{name}.test", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let cluster = Cluster::start(2, 1 << 30).await;
    for case in text.split("\ncase ").skip(1) {
        let (title, body) = case.split_once('\n').unwrap();
        let (mut stored, mut checks) = (Vec::new(), Vec::<Check>::new());
        for line in body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (word, rest) = line.split_once(' ').unwrap();
            match (word, checks.last_mut()) {
                ("query" | "sql", _) => checks.push(Check { line: line.into(), ..Check::default() }),
                ("expect", Some(check)) => check.points.extend(expected_points(rest)),
                ("row", Some(check)) => check.rows.push(rest.into()),
                ("notice", Some(check)) => check.notices.push(rest.into()),
                ("error", Some(check)) => check.error = Some(rest.into()),
                _ => add_series(line, &mut stored),
            }
        }
        assert!(!checks.is_empty(), "{name}: {title} checks nothing");
        let root = store_of(&stored);
        for check in &mut checks {
            check.points.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
            let context = |placement| format!("{name}: {title}: {} ({placement:?})", check.line);
            for placement in [Placement::Cheapest, Placement::PlainSql] {
                run_check(check, open(root.path(), placement), placement, &context(placement)).await;
            }
            if check.line.starts_with("query") {
                run_check(check, cluster.open(root.path()), Placement::Workers, &context(Placement::Workers)).await;
            }
        }
    }
}

fn expected_points(text: &str) -> Vec<Point> {
    let (mut own, values) = text.split_once("} ").map_or((Vec::new(), text), |(own, values)| (labels(own), values));
    own.sort();
    let number = |text: &str| match text.split_once('/') {
        Some((above, below)) => above.parse::<f64>().unwrap() / below.parse::<f64>().unwrap(),
        None => text.parse().unwrap(),
    };
    let point = |word: &str| match word.split_once(':') {
        Some((time, value)) => (own.clone(), seconds(time), number(value)),
        None => (own.clone(), 0, number(word)),
    };
    values.split_whitespace().map(point).collect()
}

/// `query FROM..TO[/STEP] FUNCTION METRIC [JSON]`, or `sql FROM..TO[/STEP] [JSON ::] SQL`.
fn parse_query(line: &str) -> (Value, i64, i64, i64) {
    let [word, times, rest] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("`{line}` is too short") };
    let (range, step) = times.split_once('/').map_or((times, None), |(range, step)| (range, Some(seconds(step))));
    let (from, to) = range.split_once("..").unwrap();
    let (mut query, more) = if word == "sql" {
        let (more, text) = rest.split_once(" :: ").unwrap_or(("{}", rest));
        (sql(text, "table"), more)
    } else {
        let mut words = rest.splitn(3, ' ');
        (
            json!({ "function": words.next(), "metric": words.next(), "instant": step.is_none() }),
            words.next().unwrap_or("{}"),
        )
    };
    query.as_object_mut().unwrap().extend(serde_json::from_str::<serde_json::Map<_, _>>(more).unwrap());
    (query, seconds(from), seconds(to), step.unwrap_or(60_000))
}

async fn run_check(check: &Check, source: Datasource, placement: Placement, context: &str) {
    let (query, from, to, step) = parse_query(&check.line);
    let outcome = async { source.run(&request(query, from, to, step)?).await }.await;
    let answer = match (outcome, &check.error) {
        (Err(error), Some(expected)) => return assert!(error.to_string().contains(expected), "{context}: {error}"),
        (Ok(answer), None) => answer,
        (outcome, _) => panic!("{context}: {outcome:?}"),
    };
    let notices: Vec<&str> = answer.notices.iter().map(|notice| notice.text.as_str()).collect();
    let all_there = check.notices.iter().all(|expected| notices.iter().any(|notice| notice.contains(expected)));
    assert!(all_there && notices.len() == check.notices.len(), "{context}: notices {notices:?}");
    let is_table = matches!(answer.body, Body::Table(_));
    let verify = |answer, context: &str| match is_table {
        true => assert_eq!(rows(&answer), check.rows, "{context}"),
        false => assert_same(&points(&answer), &check.points, context),
    };
    if placement == Placement::Cheapest {
        let shown = request(sql(&answer.sql, if is_table { "table" } else { "time_series" }), from, to, step).unwrap();
        let again = source.run(&shown).await.unwrap_or_else(|error| panic!("{context}: {error}\n{}", answer.sql));
        verify(again, &format!("{context}, as the SQL shown"));
    }
    verify(answer, context);
}

macro_rules! case_files {
    ($($name:ident),*) => {
        $(#[tokio::test]
        async fn $name() {
            run_file(stringify!($name)).await;
        })*

        #[test]
        fn every_file_is_run() {
            let entries = std::fs::read_dir(format!("{}/../../tests/cases", env!("CARGO_MANIFEST_DIR"))).unwrap();
            for name in entries.filter_map(|entry| Some(entry.unwrap().file_name().to_str()?.strip_suffix(".test")?.to_owned())) {
                assert!([$(stringify!($name)),*].contains(&name.as_str()), "{name}");
            }
        }
    };
}

case_files!(
    counters,
    totals,
    mishaps,
    rates,
    gauges,
    histograms,
    scrapes,
    occurrences,
    spellings,
    labelling,
    mistakes,
    views,
    dialect
);
