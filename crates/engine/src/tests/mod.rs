//! Tests of whole queries, on stores written to temporary folders.

mod absurd_times;
mod alerts;
mod budget;
mod cases;
mod dashboards;
mod exports;
mod files;
mod fleet;
mod logs;
mod nodes;
pub mod notation;
mod promql;
mod properties;
mod requests;
mod simulated;
mod small_files;
mod stores;
mod tables;
mod translation;
mod vllm_tables;
mod workers;

use std::collections::HashMap;
use std::path::Path;

use finelog_collect::{Row, RowOrder};
use finelog_model::answer::{Answer, Body, Shape};
use finelog_model::error::Result;
use finelog_model::time::{Step, TimeRange};
use finelog_store::schema::VLLM_TABLE;
use serde_json::{Value, json};

use crate::saved::{read_query, read_settings};
use crate::{Datasource, Placement, Request, Settings};

/// Time 0 of the tests. Every step that they use divides it.
const EPOCH: i64 = 1_800_000_000_000;

pub fn store_of(rows: &[Row]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    files::write_rows(&root.path().join(VLLM_TABLE), 0, 1, rows, RowOrder::Arrival);
    root
}

fn settings(root: &Path) -> Settings {
    read_settings(&json!({ "source": root }), &HashMap::new()).unwrap()
}

pub fn open(root: &Path, placement: Placement) -> Datasource {
    Datasource::open(Settings { placement, ..settings(root) }).unwrap()
}

/// Times are milliseconds after [`EPOCH`].
fn request(query: Value, from: i64, to: i64, step: i64) -> Result<Request> {
    Ok(Request { query: read_query(query)?, range: TimeRange::new(EPOCH + from, EPOCH + to)?, step: Step::new(step)? })
}

fn sql(text: &str, format: &str) -> Value {
    json!({ "queryType": "sql", "rawSql": text, "format": format })
}

/// Labels, time after [`EPOCH`] and value. Empty labels are left out, and an instant's time is 0.
type Point = (Vec<(String, String)>, i64, f64);

fn points(answer: &Answer) -> Vec<Point> {
    let is_instant = matches!(answer.body, Body::Lines(Shape::Instant, _));
    let mut points = Vec::new();
    for series in answer.lines() {
        let mut labels: Vec<_> = series.labels.iter().filter(|(_, value)| !value.is_empty()).cloned().collect();
        labels.sort();
        points.extend(
            series
                .points
                .iter()
                .map(|&(time, value)| (labels.clone(), if is_instant { 0 } else { time - EPOCH }, value)),
        );
    }
    points.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
    points
}

#[track_caller]
fn assert_same(found: &[Point], expected: &[Point], context: &str) {
    let close = |a: &Point, b: &Point| (&a.0, a.1) == (&b.0, b.1) && (a.2 - b.2).abs() <= 1e-9 * b.2.abs().max(1e-3);
    let first_difference = (0..found.len().max(expected.len()))
        .find(|&at| !found.get(at).zip(expected.get(at)).is_some_and(|(a, b)| close(a, b)));
    if let Some(at) = first_difference {
        panic!("{context}\npoint {at}: found {:?}, expected {:?}", found.get(at), expected.get(at));
    }
}

/// Each row's cells, joined by ` | `.
fn rows(answer: &Answer) -> Vec<String> {
    let Body::Table(batch) = &answer.body else { panic!("not a table") };
    let options = arrow::util::display::FormatOptions::default().with_null("NULL");
    let columns: Vec<_> = batch
        .columns()
        .iter()
        .map(|column| arrow::util::display::ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    (0..batch.num_rows())
        .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" | "))
        .collect()
}
