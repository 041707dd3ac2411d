//! The serves of the demo store, chosen so that every panel of every dashboard has something to show.

use finelog_vllm::requests::{CLIENT, SERVER};

use super::serve::{EngineSettings, Incident, Serve, Telemetry, Traffic};

const MINUTE: f64 = 60.0;

/// Each serve with a line on what happens to it. The first one runs up to `now_ms`.
pub fn demo_serves(now_ms: i64) -> [(Serve, &'static str); 3] {
    let ago = |minutes: i64| now_ms - minutes * 60_000;
    [
        (
            chat(ago(65)),
            "every metric family, settings, steps and requests; KV-cache pressure, a restart and a telemetry gap",
        ),
        (baseline(ago(58)), "healthy, with only Finelog's twelve default families"),
        (ray(ago(40)), "through Ray, and held back by a low --max-num-seqs"),
    ]
}

fn chat(start_ms: i64) -> Serve {
    let healthy = Serve::healthy("/demo/chat", 1, start_ms);
    let traffic = Traffic { requests_per_second: 3.5, abandoned_share: 0.002, ..healthy.traffic };
    let long_documents = Traffic { prompt_tokens: 2200.0, output_tokens: 650.0, max_in_flight: 56, ..traffic };
    Serve {
        seconds: 65.0 * MINUTE,
        replicas: 3,
        engine: EngineSettings {
            kv_cache_tokens: 80_000,
            step_seconds: 0.04,
            draft_tokens: 2,
            kv_connector: true,
            ..healthy.engine
        },
        traffic,
        spells: vec![(33.0 * MINUTE..43.0 * MINUTE, long_documents)],
        incidents: vec![
            (1, Incident::Restart { down: 19.0 * MINUTE..20.5 * MINUTE, new_attempt: false }),
            (2, Incident::Outage(52.0 * MINUTE..55.0 * MINUTE)),
        ],
        telemetry: Telemetry {
            interval_seconds: 15.0,
            all_families: true,
            through_ray: false,
            step_rows: true,
            settings: true,
            observers: &[SERVER, CLIENT],
        },
        has_nodes: true,
        ..healthy
    }
}

fn baseline(start_ms: i64) -> Serve {
    let healthy = Serve::healthy("/demo/baseline", 2, start_ms);
    Serve {
        seconds: 45.0 * MINUTE,
        traffic: Traffic { requests_per_second: 2.0, ..healthy.traffic },
        has_nodes: true,
        ..healthy
    }
}

fn ray(start_ms: i64) -> Serve {
    let healthy = Serve::healthy("/demo/ray", 3, start_ms);
    Serve {
        model: "simulated/code-14b".to_owned(),
        seconds: 40.0 * MINUTE,
        engine: EngineSettings { max_num_seqs: 16, step_seconds: 0.018, token_seconds: 0.000_03, ..healthy.engine },
        traffic: Traffic { requests_per_second: 6.0, max_in_flight: 28, ..healthy.traffic },
        telemetry: Telemetry {
            interval_seconds: 15.0,
            all_families: true,
            through_ray: true,
            step_rows: false,
            settings: true,
            observers: &[],
        },
        has_nodes: true,
        ..healthy
    }
}
