//! The SQL that users read, and that what they write stays data in it.

use finelog_model::answer::Answer;
use itertools::Itertools;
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
async fn generated_sql_keeps_the_names_units_and_notices_of_its_origin() {
    let mut stored = Vec::new();
    add_series("histogram time_to_first_token_seconds{job_id=/a} le 1,+Inf = 0,0/0/0 4,4/4/1", &mut stored);
    add_series("counter generation_tokens_total{job_id=/a} = 0 30", &mut stored);
    let root = store_of(&stored);
    let source = open(root.path(), Placement::Cheapest);
    let ask = async |query| source.run(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap();
    let looks = |answer: &Answer| {
        let lines = answer.lines().iter().map(|line| (line.name.clone(), line.legend.clone(), line.unit));
        (
            lines.sorted_by_key(|(_, legend, _)| legend.clone()).collect_vec(),
            answer.notices.iter().map(|notice| notice.text.clone()).collect_vec(),
        )
    };
    let (first_token, absent) = ("time_to_first_token_seconds", json!([{ "key": "job_id", "value": "/b" }]));
    for (origin, has_notices) in [
        (json!({ "metric": "generation_tokens_total" }), false),
        (json!({ "metric": "generation_tokens_total", "filters": absent }), true),
        (json!({ "metric": first_token, "bounds": true, "legend": "{{metric}} p{{percentile}}" }), true),
        (json!({ "metric": first_token, "instant": true, "legend": "p{{percentile}}: {{bounds}}" }), true),
        (json!({ "metric": first_token, "function": "mean", "instant": true, "groupBy": ["job_id"] }), false),
    ] {
        let generated = source.explain(&request(origin.clone(), 0, 60_000, 60_000).unwrap()).await.unwrap().sql;
        let edited = |sql: &str| {
            let (legend, filters) = (&origin["legend"], &origin["filters"]);
            json!({ "rawSql": sql, "format": "time_series", "legend": legend, "filters": filters, "origin": origin })
        };
        let built = ask(origin.clone()).await;
        assert!(!has_notices || !built.notices.is_empty(), "{origin}");
        assert_eq!(looks(&ask(edited(&generated)).await), looks(&built), "{origin}");
        let own = ask(edited("SELECT 1 AS mine")).await;
        assert_eq!((own.lines()[0].name.as_str(), &own.lines()[0].unit), ("mine", &None));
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
