//! Reads and runs one file of cases. tests/promql/README.md describes the form.

use std::collections::BTreeMap;

use finelog_model::budget::Budget;
use finelog_model::notice::Code;
use itertools::Itertools;
use promql_parser::util::unquote_string;
use regex::Regex;

use super::in_memory::InMemory;
use crate::{Evaluation, Expression, Labels, Line, NAME, Steps, Value, evaluate, parse_duration};

const LOOKBACK_MS: i64 = 300_000;

/// The relative error that Prometheus's runner allows.
const TOLERANCE: f64 = 1e-6;

type Outcome = Result<(), String>;

#[derive(Clone, Copy)]
enum Point {
    Number(f64),
    Gap,
    Stale,
}

/// The outcome of each evaluation whose line's number is `wanted`.
pub async fn run(text: &str, wanted: impl Fn(usize) -> bool) -> Vec<(usize, Outcome)> {
    let lines = text.lines().map(|line| if line.trim().starts_with('#') { "" } else { line.trim() }).collect_vec();
    let (mut storage, mut outcomes, mut number) = (InMemory::default(), Vec::new(), 1);
    for block in lines.split(|line| line.is_empty()) {
        let mut rest = block;
        while let Some((&"clear", after)) = rest.split_first() {
            (storage, rest) = (InMemory::default(), after);
        }
        let line = number + block.len() - rest.len();
        match rest.split_first().map(|(command, body)| (command.split_once(' ').unwrap_or((command, "")), body)) {
            Some((("load" | "load_with_nhcb", step), body)) => load(&mut storage, ms(step.trim()), body),
            Some((("eval", command), body)) if wanted(line) => {
                outcomes.push((line, check(&storage, command, body).await))
            }
            Some((("eval_fail", command), [])) if wanted(line) => {
                outcomes.push((line, check(&storage, command, &["expect fail"]).await))
            }
            _ => assert!(!wanted(line) || rest.is_empty(), "line {line} is no command"),
        }
        number += block.len() + 1;
    }
    outcomes
}

fn ms(text: &str) -> i64 {
    text.parse::<f64>().map_or_else(|_| parse_duration(text).unwrap(), |seconds| (seconds * 1000.0).round() as i64)
}

fn load(storage: &mut InMemory, step: i64, body: &[&str]) {
    for (labels, points) in body.iter().filter(|line| !line.contains("@st")).map(|line| series(line)) {
        for (time, point) in (0..).map(|nth| nth * step).zip(points) {
            let value = match point {
                Point::Number(value) => Some(value),
                Point::Stale => None,
                Point::Gap => continue,
            };
            storage.0.entry(labels.clone()).or_default().insert(time, value);
        }
    }
}

/// Reads a line such as `name{key="value"} 1+2x3 _ stale`, without the code under test. A native histogram is a gap.
fn series(line: &str) -> (Labels, Vec<Point>) {
    thread_local! {
        static PATTERNS: [Regex; 4] = [
            r#"^([\w:]*)\s*(?:\{((?:"(?:[^"\\]|\\.)*"|[^{}"])*)\})?(.*)$"#,
            r#"(?:(\w+|"(?:[^"\\]|\\.)*")\s*=\s*)?("(?:[^"\\]|\\.)*"|'[^']*')"#,
            r"\{\{.*?\}\}(?:[-+]\{\{.*?\}\})?",
            r"^([-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|(?i:inf|nan)))([-+].+)?x(\d+)$",
        ].map(|pattern| Regex::new(pattern).unwrap());
    }
    PATTERNS.with(|[whole, pair, native, repeated]| {
        let parts = whole.captures(line).unwrap();
        let mut labels = Labels::new([(NAME, &parts[1])]);
        for found in pair.captures_iter(parts.get(2).map_or("", |inside| inside.as_str())) {
            let key = found.get(1).map_or(NAME, |key| key.as_str());
            labels.set(&unquote_string(key).unwrap_or(key.to_owned()), &unquote_string(&found[2]).unwrap());
        }
        let mut points = Vec::new();
        for word in native.replace_all(&parts[3], "native").split_whitespace() {
            let count = |prefix| word.strip_prefix(prefix).map(|count: &str| count.parse::<usize>().unwrap());
            if let Some(found) = repeated.captures(word) {
                let step: f64 = found.get(2).map_or(0.0, |step| step.as_str().parse().unwrap());
                let values = std::iter::successors(found[1].parse::<f64>().ok(), |value| Some(value + step));
                points.extend(values.take(found[3].parse::<usize>().unwrap() + 1).map(Point::Number));
            } else if let Some(gaps) = count("_x").or(count("nativex").map(|count| count + 1)) {
                points.extend(std::iter::repeat_n(Point::Gap, gaps));
            } else {
                points.push(match word {
                    "_" | "native" => Point::Gap,
                    "stale" => Point::Stale,
                    _ => Point::Number(word.parse().unwrap_or_else(|_| panic!("`{word}` in `{line}`"))),
                });
            }
        }
        (labels, points)
    })
}

/// Reads `from A to B step S` and gives what follows.
fn range(text: &str) -> (Steps, &str) {
    let words = text.splitn(7, ' ').collect_vec();
    (Steps::range(ms(words[1]), ms(words[3]), ms(words[5])).unwrap(), words.get(6).unwrap_or(&""))
}

async fn check(storage: &InMemory, command: &str, body: &[&str]) -> Outcome {
    let (steps, query) = match command.trim().split_once(' ').unwrap() {
        ("range", rest) => range(rest),
        (_, rest) => {
            let (time, query) = rest.strip_prefix("at ").unwrap().split_once(' ').unwrap();
            (Steps::instant(ms(time)).unwrap(), query)
        }
    };
    let (expectations, lines): (Vec<&str>, Vec<&str>) = body.iter().partition(|line| line.starts_with("expect "));
    let expected = |what: &str| {
        expectations.iter().filter_map(|line| line["expect ".len()..].strip_prefix(what)).map(str::trim).collect_vec()
    };
    let outcome =
        async { evaluate(&Expression::parse(query)?, steps, LOOKBACK_MS, storage, &Budget::unlimited()).await };
    let verdict = match (outcome.await, expected("fail").first()) {
        (Err(error), Some(wanted)) if is_text(wanted, &error.to_string()) => Ok(()),
        (Err(error), _) => Err(format!("failed with: {error}")),
        (Ok(_), Some(_)) => Err("did not fail".into()),
        (Ok(evaluation), None) => check_notices(&evaluation, &expected).and_then(|()| {
            let steps = expected("range vector").first().map_or(steps, |text| range(text).0);
            check_value(evaluation.value, steps, &lines, &expected)
        }),
    };
    verdict.map_err(|cause| format!("{query}: {cause}"))
}

/// `wanted` is empty, `msg: TEXT` or `regex: PATTERN`.
fn is_text(wanted: &str, text: &str) -> bool {
    match wanted.split_once(':') {
        Some(("msg", whole)) => text == whole.trim(),
        Some((_, pattern)) => Regex::new(pattern.trim()).unwrap().is_match(text),
        None => true,
    }
}

fn check_notices<'a>(evaluation: &Evaluation, expected: &impl Fn(&str) -> Vec<&'a str>) -> Outcome {
    for (kind, code) in [("warn", Code::PromqlWarning), ("info", Code::PromqlInfo)] {
        let texts = evaluation.notices.iter().filter(|own| own.code == code).map(|own| &own.text).collect_vec();
        let wanted = expected(kind);
        let is_missing = wanted.iter().any(|wanted| !texts.iter().any(|text| is_text(wanted, text)));
        let is_checked = !wanted.is_empty() || !expected(&format!("no_{kind}")).is_empty();
        if is_missing || (is_checked && texts.iter().any(|text| !wanted.iter().any(|wanted| is_text(wanted, text)))) {
            return Err(format!("wanted {kind} {wanted:?}, got {texts:?}"));
        }
    }
    Ok(())
}

fn is_close(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() < TOLERANCE * (a.abs() + b.abs()).min(f64::MAX)
}

fn check_value<'a>(value: Value, steps: Steps, lines: &[&str], expected: &impl Fn(&str) -> Vec<&'a str>) -> Outcome {
    let found = match &value {
        Value::Text(_, text)
            if expected("string").first().and_then(|own| unquote_string(own).ok()).as_ref() == Some(text) =>
        {
            return Ok(());
        }
        Value::Scalar(_, number) if matches!(lines, [line] if line.parse().is_ok_and(|own| is_close(own, *number))) => {
            return Ok(());
        }
        Value::Text(..) | Value::Scalar(..) => return Err(format!("got {value:?}")),
        Value::Vector(found) | Value::Matrix(found) => found,
    };
    let points = |(labels, points): (Labels, Vec<Point>)| {
        let number = |(time, point)| if let Point::Number(value) = point { Some((time, value)) } else { None };
        (labels, (0..).map(|nth| steps.time(nth)).zip(points).filter_map(number).collect_vec())
    };
    let wanted = lines.iter().map(|line| points(series(line))).filter(|(_, points)| !points.is_empty()).collect_vec();
    let by_labels: BTreeMap<_, _> = wanted.iter().map(|(labels, points)| (labels, points)).collect();
    let is_right = |line: &Line| {
        by_labels.get(&line.labels).is_some_and(|wanted| {
            wanted.len() == line.points.len()
                && wanted.iter().zip(&line.points).all(|(a, b)| a.0 == b.0 && is_close(a.1, b.1))
        })
    };
    let labels = || found.iter().map(|line| &line.labels);
    let is_ordered = expected("ordered").is_empty() || labels().eq(wanted.iter().map(|(labels, _)| labels));
    match found.len() == wanted.len() && labels().all_unique() && found.iter().all(is_right) && is_ordered {
        true => Ok(()),
        false => {
            Err(format!("got {}", found.iter().map(|line| format!("{} {:?}", line.labels, line.points)).join("; ")))
        }
    }
}
