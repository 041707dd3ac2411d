//! Simulates each condition from its cause, and holds the diagnosis to it.

use std::collections::BTreeMap;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use finelog_collect::simulate::{Condition, Serve, demo_serves, write_store};
use finelog_model::answer::{Answer, Body};
use finelog_model::labels::Filter;
use finelog_model::notice::Severity;
use finelog_model::time::{Step, TimeRange};

use crate::saved::read_settings;
use crate::tests::notation::add_series;
use crate::tests::{open, store_of};
use crate::{Datasource, Placement, Query, Request};

const START_MS: i64 = 1_785_254_400_000;
const DAY_MS: i64 = 86_400_000;
const SEEDS: u64 = 20;

#[derive(Debug, PartialEq)]
struct Row {
    finding: String,
    during: (i64, i64),
    evidence: String,
    advice: String,
    job: String,
}

async fn diagnose(store: &Path, filters: &[Filter], from: i64, to: i64) -> (Vec<Row>, Answer) {
    let range = TimeRange::new(from, to).unwrap();
    let request = Request { query: Query::Diagnose(filters.to_vec()), range, step: Step::MINUTE };
    let answer = open(store, Placement::Cheapest).run(&request).await.unwrap();
    let Body::Table(table) = &answer.body else { panic!("not a table") };
    let text = |name, row| table[name].as_string::<i32>().value(row).to_owned();
    let time = |name, row| table[name].as_primitive::<TimestampMillisecondType>().value(row);
    let rows = (0..table.num_rows()).map(|row| Row {
        finding: text("finding", row),
        during: (time("from", row), time("to", row)),
        evidence: text("evidence", row),
        advice: text("advice", row),
        job: text("job_id", row),
    });
    (rows.collect(), answer)
}

/// Each seed and cadence is a job of one store, diagnosed together in a range far wider than the serves.
async fn assert_comes_first(condition: Condition, expected: &str) {
    let runs = (0..SEEDS).flat_map(|seed| [(seed, 15), (seed, 60)]);
    let serves: Vec<Serve> = runs
        .map(|(seed, interval)| {
            let start_ms = START_MS + seed as i64 * 7_919;
            condition.serve(&format!("/seed-{seed}/every-{interval}s"), seed, start_ms, f64::from(interval))
        })
        .collect();
    let store = tempfile::tempdir().unwrap();
    write_store(store.path(), &serves).unwrap();
    let (rows, _) = diagnose(store.path(), &[], START_MS - 7 * DAY_MS, START_MS + DAY_MS).await;

    let mut firsts = BTreeMap::new();
    for row in &rows {
        firsts.entry(&row.job).or_insert(row);
    }
    assert_eq!(firsts.len(), serves.len());
    let wrong: Vec<&Row> = firsts.into_values().filter(|row| row.finding != expected).collect();
    assert!(wrong.is_empty(), "{} serves don't show {expected} first: {wrong:#?}", wrong.len());
    // These describe the record and not the load, so no other cause may raise them.
    let recorded = ["restarts", "telemetry_gaps", "totals_disagree", "abandoned_requests"];
    let false_alarms: Vec<&Row> =
        rows.iter().filter(|row| row.finding != expected && recorded.contains(&row.finding.as_str())).collect();
    assert!(false_alarms.is_empty(), "{false_alarms:#?}");
}

macro_rules! causes {
    ($($test:ident: $condition:ident => $finding:literal,)*) => {$(
        #[tokio::test]
        async fn $test() {
            assert_comes_first(Condition::$condition, $finding).await;
        }
    )*};
}

causes! {
    healthy_serves_raise_nothing: Healthy => "healthy",
    a_small_cache: SmallCache => "kv_cache_bound",
    a_low_sequence_limit: LowSequenceLimit => "batch_limit_bound",
    a_slow_client: SlowClient => "starved",
    a_slow_replica: SlowReplica => "straggler",
    long_prompts: LongPrompts => "prefill_heavy",
    an_impatient_client: ImpatientClient => "abandoned_requests",
    a_crash: Crash => "restarts",
    a_collector_outage: CollectorOutage => "telemetry_gaps",
    cut_scrapes: CutScrapes => "totals_disagree",
    a_hung_engine: Hang => "stalled",
    a_busy_host: BusyHost => "slowdown",
    a_low_token_budget: LowTokenBudget => "token_budget_bound",
    few_adapter_slots: FewAdapterSlots => "lora_bound",
    a_limit_that_is_not_reported: UnreportedLimit => "unexplained_queue",
    a_single_scrape: SingleScrape => "too_little_data",
}

async fn findings_of(serves: &[Serve]) -> Vec<Row> {
    let store = tempfile::tempdir().unwrap();
    write_store(store.path(), serves).unwrap();
    diagnose(store.path(), &[], START_MS, START_MS + DAY_MS).await.0
}

/// Runs each seed's serve again with the number that follows "about" in the advice, and expects no queue to be left.
async fn assert_advice_helps(condition: Condition, finding: &str, apply: fn(&mut Serve, u64)) {
    let mut serves: Vec<Serve> =
        (0..SEEDS).map(|seed| condition.serve(&format!("/{seed}"), seed, START_MS, 15.0)).collect();
    serves.iter_mut().for_each(|serve| serve.telemetry.settings = true);
    let rows = findings_of(&serves).await;
    for serve in &mut serves {
        let advice = &rows.iter().find(|row| row.job == serve.job && row.finding == finding).unwrap().advice;
        let number = advice.split_once("about ").unwrap_or_else(|| panic!("{advice}")).1.replace(',', "");
        apply(serve, number.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap());
    }
    let mut left = findings_of(&serves).await;
    left.retain(|row| row.finding.ends_with("_bound") || row.finding == "unexplained_queue");
    assert!(left.len() as u64 * 10 <= SEEDS, "{left:#?}");
}

#[tokio::test]
async fn the_advised_cache_is_enough() {
    assert_advice_helps(Condition::SmallCache, "kv_cache_bound", |serve, tokens| serve.engine.kv_cache_tokens = tokens)
        .await;
}

#[tokio::test]
async fn the_advised_batch_limit_is_enough() {
    let apply = |serve: &mut Serve, limit| serve.engine.max_num_seqs = limit as usize;
    assert_advice_helps(Condition::LowSequenceLimit, "batch_limit_bound", apply).await;
}

#[tokio::test]
async fn the_advised_token_budget_is_enough() {
    let apply = |serve: &mut Serve, tokens| serve.engine.max_num_batched_tokens = tokens;
    assert_advice_helps(Condition::LowTokenBudget, "token_budget_bound", apply).await;
}

#[tokio::test]
async fn the_advised_adapter_slots_are_enough() {
    let apply = |serve: &mut Serve, slots| serve.engine.max_loras = slots as u32;
    assert_advice_helps(Condition::FewAdapterSlots, "lora_bound", apply).await;
}

#[tokio::test]
async fn a_verdict_does_not_depend_on_where_the_minute_falls() {
    let shifts = [0, 7_001, 29_999, 53_000];
    for condition in [Condition::SmallCache, Condition::BusyHost, Condition::LongPrompts, Condition::SlowClient] {
        let mut verdicts = Vec::new();
        for shift in shifts {
            let rows = findings_of(&[condition.serve("/a", 3, START_MS + shift, 15.0)]).await;
            let moved = |row: Row| Row { during: (row.during.0 - shift, row.during.1 - shift), ..row };
            verdicts.push(rows.into_iter().map(moved).collect::<Vec<_>>());
        }
        assert!(verdicts.iter().all(|verdict| *verdict == verdicts[0]), "{verdicts:#?}");
    }
}

#[tokio::test]
async fn the_demos_troubles_are_found_when_they_happen() {
    let minute = |number: f64| START_MS + (number * 60_000.0) as i64;
    let mut serves = demo_serves(minute(65.0)).map(|(serve, _)| serve);
    serves[0].telemetry.step_rows = false;
    let store = tempfile::tempdir().unwrap();
    write_store(store.path(), &serves).unwrap();
    let of = async |job| diagnose(store.path(), &[Filter::equals("job_id", job)], START_MS, minute(66.0)).await.0;

    let chat = of("/demo/chat").await;
    // The long documents stop coming at minute 43, and their backlog takes another minute to clear.
    let scripted = [("kv_cache_bound", 33.0, 44.0), ("restarts", 19.0, 20.5), ("telemetry_gaps", 52.0, 55.0)];
    assert_eq!(chat.len(), scripted.len(), "{chat:#?}");
    for (row, (finding, from, to)) in chat.iter().zip(scripted) {
        assert_eq!(row.finding, finding);
        let error = (row.during.0 - minute(from)).abs().max((row.during.1 - minute(to)).abs());
        assert!(error <= 60_000, "{row:?} is {error} ms off");
    }
    for (job, finding) in [("/demo/baseline", "healthy"), ("/demo/ray", "batch_limit_bound")] {
        assert_eq!(of(job).await.iter().map(|row| &row.finding).collect::<Vec<_>>(), [finding]);
    }
}

#[tokio::test]
async fn a_selection_without_data_has_no_finding_and_says_why() {
    let store = tempfile::tempdir().unwrap();
    write_store(store.path(), &[Serve { seconds: 300.0, ..Serve::healthy("/ended", 0, START_MS) }]).unwrap();
    for (job, from) in [("/ended", START_MS + DAY_MS), ("/unknown", START_MS)] {
        let (rows, answer) = diagnose(store.path(), &[Filter::equals("job_id", job)], from, from + DAY_MS).await;
        assert_eq!(rows, []);
        assert!(answer.notices.iter().any(|notice| notice.severity() == Severity::Empty), "{:?}", answer.notices);
    }
}

#[tokio::test]
async fn the_row_limit_cuts_no_evidence() {
    let store = tempfile::tempdir().unwrap();
    write_store(store.path(), &[Serve { seconds: 300.0, ..Serve::healthy("/test", 0, START_MS) }]).unwrap();
    let settings =
        read_settings(&serde_json::json!({"source": store.path(), "maxRows": 50}), &Default::default()).unwrap();
    let request = Request { query: Query::Diagnose(Vec::new()), range: TimeRange::ALL, step: Step::MINUTE };
    let limited = Datasource::open(settings).unwrap().run(&request).await.unwrap();
    let whole = open(store.path(), Placement::Cheapest).run(&request).await.unwrap();
    assert!(matches!((limited.body, whole.body), (Body::Table(a), Body::Table(b)) if a == b && a.num_rows() > 0));
}

#[tokio::test]
async fn two_thousand_jobs_get_a_verdict_each_within_the_default_limits() {
    let mut rows = Vec::new();
    for job in 0..2000 {
        for series in [
            "gauge num_requests_running{} = 8 8 8 8",
            "gauge num_requests_waiting{} = 0 0 0 0",
            "counter generation_tokens_total{} = 0 9 18 27",
        ] {
            add_series(&series.replace("{}", &format!("{{job_id=/{job}}}")), &mut rows);
        }
    }
    let (rows, answer) = diagnose(store_of(&rows).path(), &[], 0, 2 * START_MS).await;
    assert_eq!(rows.iter().filter(|row| row.finding == "healthy").count(), 2000);
    assert!(matches!(&answer.notices[..], [once] if once.text.ends_with("and 1997 more.")), "{:?}", answer.notices);
}
