//! Parses the status line that every vLLM logs about every 10 s.
//!
//! ```text
//! INFO 03-02 10:00:00 [loggers.py:200] Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
//!   Running: 30 reqs, Waiting: 80 reqs, GPU KV cache usage: 99.5%, Prefix cache hit rate: 0.0%
//! ```

use std::sync::LazyLock;

use regex::Regex;

use super::iteration::Engine;
use super::text::pattern;
use super::wrapping::around;

pub const MARK: &str = "Avg prompt throughput: ";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Status {
    /// Computed prompt tokens per second, since the line before.
    pub prompt_rate: f64,
    pub generation_rate: f64,
    pub running: f64,
    pub waiting: f64,
    /// Those of the waiting that the scheduler passes over. Only new releases log them, and only if there are any.
    pub deferred: Option<f64>,
    /// Only old releases swap.
    pub swapped: Option<f64>,
    /// Those since the line before. Only new releases log them, and only if there were any.
    pub preemptions: Option<f64>,
    /// From 0 to 1.
    pub kv_cache: f64,
}

/// If `line` is a status line, the text before it and what it says. That is `None` for a line that is torn.
pub fn parse_line(line: &str) -> Option<(String, Option<Status>)> {
    around(line, MARK).map(|(prefix, rest)| (prefix, parse(&rest)))
}

/// The label `engine` of a status line that `engine` logged after `prefix`.
pub fn engine_label(prefix: &str, engine: &Engine) -> String {
    if prefix.contains("Engines Aggregated") { "all".to_owned() } else { engine.index.to_string() }
}

fn parse(rest: &str) -> Option<Status> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r", (?:[A-Z]+ )?(?<name>[A-Za-z ]+): (?<number>[0-9]+(?:\.[0-9]+)?)(?<end> tokens/s| reqs|%|\b)")
    });
    let fields: Vec<_> = FIELD.captures_iter(rest).collect();
    // Old releases give the CPU's cache after the GPU's.
    let field = |name: &str, end: &str| {
        fields.iter().find(|field| field["name"].ends_with(name)).filter(|field| &field["end"] == end)?["number"]
            .parse::<f64>()
            .ok()
    };
    Some(Status {
        prompt_rate: rest
            .split_once(" tokens/s")?
            .0
            .parse()
            .ok()
            .filter(|rate: &f64| rate.is_finite() && *rate >= 0.0)?,
        generation_rate: field("generation throughput", " tokens/s")?,
        running: field("Running", " reqs")?,
        waiting: field("Waiting", " reqs").or_else(|| field("Pending", " reqs"))?,
        deferred: field("Deferred", " reqs"),
        swapped: field("Swapped", " reqs"),
        preemptions: field("Preemptions", ""),
        kv_cache: field("cache usage", "%")? / 100.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATES: &str =
        "Avg prompt throughput: 900.5 tokens/s, Avg generation throughput: 400.0 tokens/s, Running: 30 reqs";
    const NEW: &str = ", Waiting: 80 reqs, GPU KV cache usage: 12.5%, Prefix cache hit rate: 3.0%";

    #[test]
    fn reads_each_release() {
        let usual = Status {
            prompt_rate: 900.5,
            generation_rate: 400.0,
            running: 30.0,
            waiting: 80.0,
            kv_cache: 0.125,
            ..Status::default()
        };
        for (rest, expected) in [
            (NEW, usual),
            (
                ", Swapped: 2 reqs, Pending: 80 reqs, GPU KV cache usage: 12.5%, CPU KV cache usage: 90.0%.",
                Status { swapped: Some(2.0), ..usual },
            ),
            (
                ", Waiting: 80 reqs, Deferred: 4 reqs, KV fetch: 1 reqs, 2 blocks, Preemptions: 7, TPU KV cache usage: 12.5%",
                Status { deferred: Some(4.0), preemptions: Some(7.0), ..usual },
            ),
        ] {
            assert_eq!(
                parse_line(&format!("\x1b[32mINFO\x1b[0m {RATES}{rest}")),
                Some(("INFO ".into(), Some(expected)))
            );
        }
    }

    #[test]
    fn a_cut_line_gives_no_wrong_number_and_a_quoted_one_none() {
        let whole = format!("{RATES}{NEW}");
        let expected = parse_line(&whole).unwrap().1;
        for cut in MARK.len()..whole.len() {
            assert!([None, expected].contains(&parse_line(&whole[..cut]).unwrap().1), "{}", &whole[..cut]);
        }
        assert_eq!(parse_line(&format!("INFO Received request 1: prompt: 'why {whole}'")), None);
    }
}
