//! Holds the simulator's rows to what really happened.

use std::collections::BTreeSet;

use super::*;

const START_MS: i64 = 1_785_254_400_000;

#[test]
fn a_seed_fixes_the_rows_however_the_run_is_divided() {
    let serves = [eventful_serve(1, START_MS)];
    let whole = Simulation::new(&serves).advance(i64::MAX).rows;
    let mut simulation = Simulation::new(&serves);
    let parts: Vec<Row> = (1..=20).flat_map(|minute| simulation.advance(START_MS + minute * 60_000).rows).collect();
    assert!(whole == parts);
    assert!(whole != Simulation::new(&[eventful_serve(3, START_MS)]).advance(i64::MAX).rows);
}

#[test]
fn the_default_families_are_twelve() {
    let rows = Simulation::new(&[Serve::healthy("/test", 0, START_MS)]).advance(START_MS + 120_000).rows;
    let family =
        |name: &str| ["_bucket", "_count", "_sum"].iter().fold(name, |name, end| name.trim_end_matches(end)).to_owned();
    assert_eq!(rows.iter().map(|row| family(&row.name)).collect::<BTreeSet<_>>().len(), 12);
}

#[test]
fn steps_respect_the_limits_and_account_for_every_token() {
    let mut serve = Serve { replicas: 1, seconds: 300.0, ..Serve::healthy("/test", 0, START_MS) };
    (serve.engine.max_num_seqs, serve.engine.max_num_batched_tokens) = (12, 512);
    serve.telemetry.step_rows = true;
    let Delivery { rows, truth } = Simulation::new(&[serve]).advance(i64::MAX);
    let steps: Vec<serde_json::Value> =
        rows.iter().filter_map(|row| row.body_json.as_deref()).map(|body| body.parse().unwrap()).collect();
    let field = |name: &'static str| steps.iter().map(move |step| step[name].as_u64().unwrap());
    let peak = |a, b| field(a).zip(field(b)).map(|(a, b)| a + b).max();

    assert!(field("index").eq(0..steps.len() as u64));
    assert_eq!(peak("prefill_requests", "decode_requests"), Some(12));
    assert_eq!(peak("prefill_tokens", "decode_tokens"), Some(512));
    let last = |name: &str| rows.iter().rfind(|row| &*row.name == name).unwrap().value.unwrap() as u64;
    assert_eq!(field("decode_tokens").sum::<u64>() + last("time_to_first_token_seconds_count"), truth.generated_tokens);
}
