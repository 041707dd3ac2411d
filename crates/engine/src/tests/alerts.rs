//! What an alert rule is given when one job's scrapes are cut.

use finelog_model::answer::Answer;
use finelog_model::error::Result;
use serde_json::{Value, json};

use super::notation::add_series;
use super::{open, request, store_of};
use crate::{Placement, for_alert};

async fn judge(query: Value, placement: Placement) -> Result<Answer> {
    let mut stored = Vec::new();
    add_series("histogram wait{job_id=/good} le 1,10,+Inf = 0,0,0/0/0 0,10,10/10/50", &mut stored);
    add_series("histogram wait{job_id=/cut} le 1,10,+Inf = 0,0,_/_/_ 5,9,_/_/_", &mut stored);
    let root = store_of(&stored);
    for_alert(open(root.path(), placement).run(&request(query, 0, 60_000, 60_000)?).await?)
}

fn median(more: Value) -> Value {
    let mut query = json!({ "metric": "wait", "quantiles": [0.5], "instant": true });
    query.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    query
}

#[tokio::test]
async fn the_other_jobs_are_judged_and_the_cut_one_has_no_value() {
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let answer = judge(median(json!({ "groupBy": ["job_id"] })), placement).await.unwrap();
        let lines = answer.lines().iter().map(|line| format!("{} {}", line.label("job_id"), line.points[0].1));
        assert_eq!(lines.collect::<Vec<_>>(), ["/good 5.5", "/cut NaN"]);
        assert!(answer.notices.iter().any(|notice| notice.text.ends_with("Concerns /cut.")), "{:?}", answer.notices);
    }
}

#[tokio::test]
async fn a_number_that_lacks_the_cut_job_is_an_error_that_names_it() {
    let by_job = median(json!({ "groupBy": ["job_id"] }));
    for query in [
        median(json!({})),
        median(json!({ "groupBy": ["job_id"], "filters": [{ "key": "job_id", "value": "/cut" }] })),
        json!({ "rawSql": "SELECT MAX(value) FROM p50", "format": "time_series", "with": { "p50": by_job } }),
    ] {
        let error = judge(query.clone(), Placement::Cheapest).await.unwrap_err().to_string();
        assert!(error.contains("partial answer") && error.contains("/cut"), "{query}: {error}");
    }
}
