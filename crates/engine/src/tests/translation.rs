//! The SQL that users read, and that what they write stays data in it.

use serde_json::json;

use super::notation::{add_series, row};
use super::{open, points, request, rows, sql, store_of};
use crate::Placement;

#[tokio::test]
async fn the_sql_shown_is_readable() {
    let mut stored = Vec::new();
    add_series("gauge num_requests_running = 1", &mut stored);
    let root = store_of(&stored);
    for (metric, function) in [
        ("generation_tokens_total", "rate"),
        ("num_requests_running", "avg"),
        ("time_to_first_token_seconds", "quantile"),
    ] {
        let query = json!({ "metric": metric, "function": function, "groupBy": ["model_name"] });
        let explanation =
            open(root.path(), Placement::Cheapest).explain(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap();
        insta::assert_snapshot!(function, explanation.sql);
    }
}

#[tokio::test]
async fn label_keys_and_values_stay_data() {
    let hostile =
        ["/team/o'brien \"naïve\" 模型; --%_", "a\\'b''c\\", "$__timeFrom /* x\n\n*/", ".*", "value", "time", "a.b"];
    let mut stored = Vec::new();
    for (amount, text) in (1..).zip(hostile) {
        let labels = [("job_id".to_owned(), text.to_owned()), (text.to_owned(), text.to_owned())];
        stored.extend(
            [(0, 0), (15_000, amount)]
                .map(|(time, value)| row("counter", "tokens_total", &labels, time, f64::from(value), 0)),
        );
    }
    let root = store_of(&stored);
    for ((amount, text), placement) in
        itertools::iproduct!((1..).zip(hostile), [Placement::Cheapest, Placement::PlainSql])
    {
        let source = open(root.path(), placement);
        let filters = json!([
            { "key": "job_id", "operator": "=|", "values": [text, "other"] },
            { "key": text, "operator": "=~", "value": regex::escape(text) },
        ]);
        let query = json!({ "metric": "tokens_total", "function": "increase", "instant": true, "filters": filters, "groupBy": [text] });
        let answer = source.run(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap();
        assert_eq!(points(&answer), [(vec![(text.to_owned(), text.to_owned())], 0, f64::from(amount))]);
        let shown = source.run(&request(sql(&answer.sql, "table"), 0, 60_000, 60_000).unwrap()).await.unwrap();
        assert_eq!(rows(&shown), [format!("{text} | {amount}.0")]);
        let query = json!({ "rawSql": "SELECT MAX(value) FROM telemetry_v1", "adHocFilters": filters });
        assert_eq!(
            rows(&source.run(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap()),
            [format!("{amount}.0")]
        );
    }
}
