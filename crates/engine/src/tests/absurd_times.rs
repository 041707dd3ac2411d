//! Rows whose time is in the wrong unit, or is no time at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use serde_json::json;

use super::exports::export;
use super::{EPOCH, open};
use crate::Placement;
use crate::saved::read_query;

#[tokio::test]
async fn an_absurd_time_neither_fails_the_health_check_nor_stretches_the_default_range() {
    let query = read_query(json!({ "metric": "tokens_total" })).unwrap();
    for (absurd, table) in itertools::iproduct!([0, EPOCH / 1000, EPOCH * 1_000_000, i64::MAX], ["vllm", "rl"]) {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(format!("telemetry_v1.{table}/seg_L0_1.parquet"));
        export(&path, "counter tokens_total = 0 1 2", |name, column| {
            let moved = |time| if time == EPOCH { absurd } else { time };
            let times = || Arc::new(column.as_primitive::<Int64Type>().unary::<_, Int64Type>(moved)) as ArrayRef;
            Some(if name == "timestamp_ms" { times() } else { column.clone() })
        });
        let source = open(root.path(), Placement::Cheapest);
        let found = source.default_range(&query).await.unwrap();
        assert_eq!((found.range.from(), found.range.to()), (EPOCH + 15_000, EPOCH + 30_001), "{absurd} in {table}");
        let health = source.check_health().await.unwrap();
        assert!(found.notices.len() == 1 && health.contains("Times count milliseconds"), "{health}");
    }
}

#[tokio::test]
async fn a_table_without_a_plausible_time_has_the_range_of_those_that_it_has() {
    let root = tempfile::tempdir().unwrap();
    export(&root.path().join("x.parquet"), "counter tokens_total = 0 1", |name, column| {
        let seconds = || Arc::new(column.as_primitive::<Int64Type>().unary::<_, Int64Type>(|ms| ms / 1000)) as ArrayRef;
        Some(if name == "timestamp_ms" { seconds() } else { column.clone() })
    });
    let query = read_query(json!({ "metric": "tokens_total" })).unwrap();
    let found = open(root.path(), Placement::Cheapest).default_range(&query).await.unwrap();
    assert_eq!((found.range.from(), found.range.to(), found.notices.len()), (EPOCH / 1000, EPOCH / 1000 + 16, 1));
}
