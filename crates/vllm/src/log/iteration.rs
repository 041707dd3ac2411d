//! Parses the line that vLLM logs for each scheduler step.
//!
//! ```text
//! (ServeReplica:app:LLM pid=7, ip=10.0.0.2) (EngineCore_DP1 pid=9) INFO 03-14 09:26:53 [core.py:460] Iteration(7): 3 context ...
//! └──────────────── Ray ──────────────────┘ └────── engine ──────┘      └──── time ──┘               └── step ──
//! ```

use std::sync::LazyLock;

use regex::Regex;

use super::text::{excerpt, pattern};
use super::wrapping::plain;

pub const MARK: &str = "Iteration(";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LoggedStep {
    pub index: i64,
    pub prefill_requests: i64,
    pub prefill_tokens: i64,
    pub decode_requests: i64,
    pub decode_tokens: i64,
    pub elapsed_ms: Option<f64>,
}

/// A step, and the text that was logged before it.
#[derive(Debug, PartialEq)]
pub struct Iteration {
    pub prefix: String,
    pub step: LoggedStep,
    /// Whether Ray printed this line in place of several similar ones.
    pub deduplicated: bool,
}

/// The engine that a line's prefix names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Engine {
    pub index: u32,
    /// The Ray actor that holds the engine. A driver's log has the lines of all of them.
    pub ray_actor: Option<String>,
    /// The process of vLLM's Rust frontend, if that logged the line outside Ray.
    pub rust_frontend: Option<String>,
}

/// The steps in a line, or what is wrong with each. Most lines have none, and joined lines have several.
pub fn parse_line(line: &str) -> Vec<Result<Iteration, String>> {
    if !line.contains(MARK) {
        return Vec::new();
    }
    let mut found = Vec::new();
    // Progress bars end their lines with a carriage return alone.
    for line in plain(line, MARK).split('\r') {
        let mut parts = line.split(MARK);
        let mut prefix = parts.next().unwrap_or_default();
        for part in parts {
            if part.starts_with(|c: char| c.is_ascii_digit()) || part.contains(" context ") {
                let mut rest = part;
                found.push(match step(&mut rest) {
                    Some(step) => {
                        Ok(Iteration { prefix: prefix.to_owned(), step, deduplicated: rest.contains("[repeated ") })
                    }
                    None if rest.is_empty() => Err("the step's line ends early".into()),
                    None => Err(format!("cannot read the step at {}", excerpt(rest))),
                });
            }
            prefix = part;
        }
    }
    found
}

/// Parses the step at the start of `rest`. It leaves `rest` after the step, or at the place where parsing failed.
fn step(rest: &mut &str) -> Option<LoggedStep> {
    let mut count = |words: &str| {
        let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let count = digits.parse().ok()?;
        *rest = after.strip_prefix(words)?.trim_start_matches(' ');
        Some(count)
    };
    Some(LoggedStep {
        index: count("):")?,
        prefill_requests: count(" context requests,")?,
        prefill_tokens: count(" context tokens,")?,
        decode_requests: count(" generation requests,")?,
        decode_tokens: count(" generation tokens")?,
        elapsed_ms: match rest.split_once("elapsed") {
            Some((_, time)) => {
                let (number, _) =
                    time.trim_start_matches(|c: char| c.is_ascii_alphabetic() || ":= ".contains(c)).split_once("ms")?;
                Some(number.trim_end().parse().ok().filter(|ms: &f64| ms.is_finite())?)
            }
            None => None,
        },
    })
}

impl Engine {
    pub fn named_in(prefix: &str) -> Self {
        static LOGGED: LazyLock<Regex> = LazyLock::new(|| pattern(r"Engine ([0-9]+): *$"));
        static TITLED: LazyLock<Regex> = LazyLock::new(|| pattern(r"EngineCore(?:Actor)?_(?:DP)?([0-9]+)"));
        static PROCESS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\(([^()]*) pid=([0-9]{1,10})(?:, ip=([0-9a-fA-F.:]{1,45}))?\)"));
        static VLLM_PROCESS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"^(?:(?:DP)?EngineCore|A(?:PI|pi)Server|(?:Main|Spawn|Fork)Process|[vV](?:LLM|llm)$)")
        });
        let index = [&LOGGED, &TITLED].iter().find_map(|place| place.captures(prefix)?[1].parse().ok());
        let mut engine = Self { index: index.unwrap_or(0), ray_actor: None, rust_frontend: None };
        if let Some(process) = PROCESS.captures_iter(prefix).find(|process| !VLLM_PROCESS.is_match(&process[1])) {
            let address = process.get(3).map(|ip| format!("@{}", ip.as_str())).unwrap_or_default();
            let role =
                if process[1].starts_with("RustFrontend") { &mut engine.rust_frontend } else { &mut engine.ray_actor };
            *role = Some(format!("pid{}{address}", &process[2]));
        }
        engine
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const COUNTS: &str =
        "Iteration(7): 3 context requests, 384 context tokens, 12 generation requests, 13 generation tokens";

    fn only(line: &str) -> Result<Iteration, String> {
        let mut found = parse_line(line);
        assert_eq!(found.len(), 1, "{line}");
        found.remove(0)
    }

    #[test]
    fn reads_each_release() {
        for (ending, elapsed_ms) in [
            (", iteration elapsed time: 41.50 ms", Some(41.5)),
            (", iteration elapsed time: 41.50 ms (dummy)", Some(41.5)),
            (", iteration elapsed time: 0.02 ms, GPU KV cache usage: 41.2%, encoder inputs: 2", Some(0.02)),
            (" (dummy), TPU KV cache usage: 0.0%", None),
            (", GPU KV cache usage: 41.2%, encoder inputs: 2, encoder output embeddings: 9", None),
            ("", None),
        ] {
            let expected = LoggedStep {
                index: 7,
                prefill_requests: 3,
                prefill_tokens: 384,
                decode_requests: 12,
                decode_tokens: 13,
                elapsed_ms,
            };
            assert_eq!(only(&format!("{COUNTS}{ending}")).unwrap().step, expected);
        }
    }

    #[test]
    fn finds_the_engine_behind_each_prefix() {
        for (prefix, index, ray_actor) in [
            ("", 0, None),
            ("(EngineCore pid=101) INFO 03-14 09:26:53 [core.py:460] ", 0, None),
            ("\x1b[0;36m(EngineCore_DP2 pid=5)\x1b[0;0m \x1b[32mINFO\x1b[0m ", 2, None),
            ("vllm-1  | (APIServer pid=1) INFO 03-14 09:26:53 [loggers.py:201] Engine 011: ", 11, None),
            ("(RustFrontend pid=77) INFO 07-28 16:00:01 [metrics.rs:173] Engine 001: ", 1, None),
            ("(ServeReplica:a:B pid=42) (RustFrontend pid=77) INFO Engine 000: ", 0, Some("pid42")),
            ("Loading:  50%|##  | 1/2\r(EngineCore_DP1 pid=5) ", 1, None),
            ("\x1b[36m(ServeReplica:app:LLMServer:m pid=42)\x1b[0m (EngineCore pid=9) ", 0, Some("pid42")),
            ("(ServeReplica:a:B pid=42, ip=10.0.0.2) INFO Engine 001: ", 1, Some("pid42@10.0.0.2")),
        ] {
            let found = only(&format!("{prefix}{COUNTS}")).unwrap();
            let engine = Engine::named_in(&found.prefix);
            assert_eq!((engine.index, engine.ray_actor.as_deref()), (index, ray_actor));
        }
    }

    #[test]
    fn reads_dockers_json_records() {
        let line = format!(r#"{{"log":"\u001b[32mINFO\u001b[0m {COUNTS}\r\n","time":"2026-03-14T09:26:53.1Z"}}"#);
        assert_eq!(only(&line).unwrap().prefix, "2026-03-14T09:26:53.1Z INFO ");
    }

    #[test]
    fn tells_a_damaged_step_from_other_lines() {
        for line in ["INFO Avg prompt throughput: 1.0 tokens/s", "    raise StopIteration(value)"] {
            assert!(parse_line(line).is_empty());
        }
        assert_eq!(only("Iteration(7): 3 context requests, ").unwrap_err(), "the step's line ends early");
        assert_eq!(only("Iteration(7): 3 context requests, -4 c").unwrap_err(), "cannot read the step at `-4 c`");
        assert!(only(&format!("{COUNTS}, iteration elapsed time: 41,50 ms")).is_err());
        assert!(only(&format!("{COUNTS}, iteration elapsed time: 4")).is_err());
        assert!(only(&format!("{COUNTS} [repeated 9x across cluster]")).unwrap().deduplicated);
        assert_eq!(parse_line(&format!("INFO {COUNTS}INFO {COUNTS}")).iter().flatten().count(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn reads_back_any_step_after_any_prefix(prefix in r"\PC{0,20}", n in prop::array::uniform5(0..i64::MAX), hundredths in 0..u32::MAX) {
            let elapsed = f64::from(hundredths) / 100.0;
            let line = format!(
                "{prefix}Iteration({}): {} context requests, {} context tokens, {} generation requests, {} generation tokens, iteration elapsed time: {elapsed:.2} ms",
                n[0], n[1], n[2], n[3], n[4]
            );
            let LoggedStep { index, prefill_requests, prefill_tokens, decode_requests, decode_tokens, elapsed_ms } = only(&line).unwrap().step;
            prop_assert_eq!([index, prefill_requests, prefill_tokens, decode_requests, decode_tokens], n);
            prop_assert_eq!(elapsed_ms, Some(elapsed));
        }

        #[test]
        fn a_cut_line_never_gives_a_wrong_number(cut in 0..140_usize, junk in r"(\x1b\[|[^\x00-\x7f]){0,3}") {
            let whole = format!("{COUNTS}, iteration elapsed time: 41.50 ms");
            let expected = only(&whole).unwrap().step;
            let untimed = LoggedStep { elapsed_ms: None, ..expected };
            for found in parse_line(&format!("{}{junk}", &whole[..cut.min(whole.len())])).into_iter().flatten() {
                prop_assert!([expected, untimed].contains(&found.step));
            }
        }
    }
}
