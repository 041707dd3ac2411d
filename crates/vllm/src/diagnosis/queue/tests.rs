use super::super::fixture::*;
use super::super::{Finding, Level, Observations, Signal, Steps, Window, diagnose};

/// A serve whose gauges have these values from the fifth minute to the fifteenth.
fn queued(running: impl Fn(i64) -> f64, waiting: f64, usage: f64, and: impl Fn(&mut Window)) -> Observations {
    serve(1, |_, minute, window| {
        window.hold(Signal::Running, 2.0);
        window.add(Signal::FirstTokens, 100.0);
        if (5..15).contains(&minute) {
            window.hold(Signal::Running, running(minute));
            window.hold(Signal::Waiting, waiting);
            window.hold(Signal::KvCache, usage);
            and(window);
        }
    })
}

fn flat(running: f64, waiting: f64, usage: f64) -> Observations {
    queued(|_| running, waiting, usage, |_| {})
}

fn varying(minute: i64) -> f64 {
    30.0 + 3.0 * (minute % 4) as f64
}

#[track_caller]
fn only(job: &Observations, name: &str) -> Finding {
    assert_eq!(names(job), [name]);
    diagnose(job, &finelog_model::budget::Budget::unlimited()).unwrap().findings.remove(0).1
}

#[test]
fn a_queue_at_a_full_cache() {
    let job = queued(|_| 20.0, 25.0, 0.99, |window| window.add(Signal::Preemptions, 2.0));
    let finding = only(&set(job, &["kv_cache_size_tokens=40000"]), "kv_cache_bound");
    assert_eq!(finding.during, (5 * MINUTE, 15 * MINUTE));
    assert_eq!(
        finding.evidence,
        "KV cache 99% full (peak 99%), 20 preemptions, 25 requests waiting per replica, \
         for 50% of the busy time of replica 0/e0."
    );
    // 20 requests fill 39,600 tokens, so 45 need 89,100, and a tenth is kept free.
    assert!(
        finding.advice.starts_with("To run 45 requests at once, the cache needs about 99,000 tokens"),
        "{finding:?}"
    );
}

#[test]
fn a_full_cache_without_a_queue_or_rare_preemptions_are_no_limit() {
    only(&flat(20.0, 0.0, 0.97), "healthy");
    only(&serve(1, |_, minute, window| window.add(Signal::Preemptions, f64::from(minute % 5 == 0))), "healthy");
    only(&serve(1, |_, _, window| window.add(Signal::Preemptions, 3.0)), "kv_cache_bound");
}

#[test]
fn three_long_requests_leave_no_room_for_a_fourth() {
    only(&flat(3.0, 12.0, 0.78), "kv_cache_bound");
}

#[test]
fn what_is_already_on_is_not_advised() {
    let advice = |settings| only(&set(flat(20.0, 25.0, 0.99), settings), "kv_cache_bound").advice;
    assert!(advice(&["gpu_memory_utilization=0.8"]).contains("from 0.8 to 0.95, use --kv-cache-dtype fp8"));
    let spent = advice(&["gpu_memory_utilization=0.95", "kv_cache_dtype=fp8_e4m3"]);
    assert!(spent.contains("Give it more room: add tensor parallelism or replicas."), "{spent}");
    assert!(advice(&["num_gpu_blocks_override=25"]).contains("room: raise --num-gpu-blocks-override, "));
}

#[test]
fn logged_steps_tell_how_much_work_was_done_twice() {
    let job = queued(
        |_| 20.0,
        25.0,
        0.99,
        |window| {
            window.add(Signal::Preemptions, 9.0);
            window.plain_steps =
                Steps { count: 1500.0, decode_requests: 30_000.0, decode_tokens: 40_000.0, ..Steps::default() };
        },
    );
    assert!(only(&job, "kv_cache_bound").evidence.contains("25% of the work done twice"));
}

#[test]
fn a_queue_behind_a_flat_batch() {
    let finding = only(&flat(4.0, 20.0, 0.02), "batch_limit_bound");
    let facts = "Running held at 4, with 20 requests waiting per replica and the KV cache 2% full";
    assert!(finding.evidence.starts_with(facts), "{finding:?}");
    assert!(finding.advice.starts_with("Raise --max-num-seqs from 4 to about 24; the cache would be 12% full."));
}

#[test]
fn the_advised_batch_fits_the_cache() {
    assert!(only(&flat(64.0, 900.0, 0.3), "batch_limit_bound").advice.contains("to about 192; the cache would be 90%"));
    assert!(only(&flat(384.0, 900.0, 0.93), "batch_limit_bound").advice.contains("no room for a much larger batch"));
}

#[test]
fn a_flat_batch_is_no_limit_without_a_queue_or_far_under_the_setting() {
    only(&flat(32.0, 0.0, 0.35), "healthy");
    only(&set(flat(32.0, 40.0, 0.35), &["max_num_seqs=256"]), "unexplained_queue");
}

#[test]
fn bursts_that_drain_within_a_window() {
    let job = serve(1, |_, _, window| {
        window.forget(Signal::Running);
        window.forget(Signal::Waiting);
        window.add_level(Signal::Running, Level { samples: 4.0, above_zero: 3.0, mean: 140.0, max: 256.0 });
        window.add_level(Signal::Waiting, Level { samples: 4.0, above_zero: 2.0, mean: 200.0, max: 600.0 });
    });
    only(&job, "batch_limit_bound");
}

#[test]
fn room_in_the_cache_is_never_assumed() {
    let job = queued(|_| 32.0, 40.0, 0.3, |window| window.forget(Signal::KvCache));
    assert!(only(&job, "unexplained_queue").advice.contains("forward kv_cache_usage_perc"));
}

#[test]
fn full_steps_are_the_budgets_doing_if_it_is_known() {
    // Each of 171 requests decodes one token a step, and brings two of a prompt.
    let job = || flat(171.0, 500.0, 0.1);
    let finding = only(&set(job(), &["max_num_batched_tokens=512"]), "token_budget_bound");
    assert!(finding.advice.starts_with("Raise --max-num-batched-tokens from 512 to about 2048."), "{finding:?}");
    assert!(only(&job(), "unexplained_queue").evidence.contains("steps of about 514 tokens"));
    only(&set(job(), &["max_num_batched_tokens=8192"]), "batch_limit_bound");
}

#[test]
fn adapter_slots_are_named_only_if_the_engine_has_them_and_they_can_be_full() {
    let job = |setting| set(queued(varying, 40.0, 0.2, |_| {}), &[setting]);
    only(&job("max_loras=4"), "lora_bound");
    only(&job("max_loras=64"), "unexplained_queue");
    assert!(!only(&job("max_loras=0"), "unexplained_queue").advice.contains("--max-loras"));
}

#[test]
fn one_spell_has_one_cause() {
    let job = serve(1, |_, minute, window| {
        window.hold(Signal::Running, 64.0);
        window.hold(Signal::Waiting, 100.0);
        window.add(Signal::Preemptions, if minute % 2 == 0 { 10.0 } else { 0.0 });
    });
    only(&job, "kv_cache_bound");
}

#[test]
fn deferred_requests_wait_for_no_limit() {
    let job = queued(|_| 32.0, 8.0, 0.3, |window| window.hold(Signal::Deferred, 8.0));
    assert!(only(&job, "unexplained_queue").evidence.contains("deferred"));
}

#[test]
fn a_passing_burst_is_noise_unless_it_is_deep() {
    let burst = |waiting: f64| {
        serve_for(600, 1, |_, minute, window| {
            if minute == 9 {
                window.forget(Signal::Waiting);
                window.add_level(
                    Signal::Waiting,
                    Level { samples: 4.0, above_zero: 1.0, mean: waiting / 4.0, max: waiting },
                );
            }
        })
    };
    only(&burst(15.0), "healthy");
    only(&burst(2130.0), "unexplained_queue");
}

#[test]
fn counters_tell_of_a_queue_between_idle_scrapes() {
    let job = || {
        serve_for(1, 1, |_, _, window| {
            [Signal::Running, Signal::KvCache].into_iter().for_each(|signal| window.hold(signal, 0.0));
            window.add(Signal::QueueTimes, 100.0);
            window.add(Signal::QueueSeconds, 3600.0);
            window.add(Signal::LatencySeconds, 4800.0);
        })
    };
    let evidence = only(&job(), "unexplained_queue").evidence;
    assert!(evidence.contains("waiting 36 s on average (75% of their time), for"), "{evidence}");
    let advice = only(&set(job(), &["max_num_seqs=20"]), "batch_limit_bound").advice;
    assert!(advice.starts_with("Raise --max-num-seqs from 20 to about 80. "), "{advice}");
}

#[test]
fn prefill_and_decode_replicas_are_judged_by_their_roles() {
    let job = |waiting: f64| {
        serve(2, |replica, _, window| {
            window.add(Signal::PromptTokens, 602_000.0);
            if replica == 0 {
                window.hold(Signal::Running, 1.0);
                window.hold(Signal::Waiting, waiting);
                window.hold(Signal::KvCache, 0.02);
                window.add(Signal::GeneratedTokens, 100.0);
                window.add(Signal::InterTokenGaps, 0.0);
            } else {
                window.gap_buckets = vec![(0.025, 0.0), (0.05, 24_000.0), (0.1, 24_000.0), (0.5, 30_000.0)];
            }
        })
    };
    only(&job(0.0), "healthy");
    assert!(only(&job(30.0), "unexplained_queue").advice.contains("too few prefill replicas"));
}

#[test]
fn a_limit_that_is_set_and_met_comes_before_a_cache_without_room() {
    let advice = only(&set(flat(3.0, 12.0, 0.78), &["max_num_seqs=3"]), "batch_limit_bound").advice;
    assert!(advice.contains("no room for a much larger batch"), "{advice}");
}

#[test]
fn an_old_engine_that_swaps_lacks_cache() {
    let job = queued(|_| 20.0, 0.0, 0.95, |window| window.hold(Signal::Swapped, 25.0));
    assert!(
        only(&job, "kv_cache_bound")
            .evidence
            .starts_with("KV cache 95% full (peak 95%), 0 preemptions, 25 requests swapped")
    );
}

#[test]
fn the_adapters_that_are_named_decide_whether_the_slots_are_full() {
    let job = |in_use| set(queued(varying, 40.0, 0.2, |_| {}), &["max_loras=4", in_use]);
    only(&job("adapters_in_use=4"), "lora_bound");
    only(&job("adapters_in_use=1"), "unexplained_queue");
    only(&set(flat(4.0, 20.0, 0.02), &["max_loras=4", "adapters_in_use=4"]), "lora_bound");
}

#[test]
fn a_long_queue_matters_after_a_minute_in_any_range() {
    let job =
        serve_for(600, 1, |_, minute, window| window.hold(Signal::Waiting, if minute / 2 == 9 { 15.0 } else { 0.0 }));
    only(&job, "batch_limit_bound");
}
