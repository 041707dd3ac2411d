//! Chooses the families that are kept beside vLLM's.

use finelog_model::error::{Error, Result};
use finelog_model::names;
use finelog_vllm::{catalogue, spelling};
use foldhash::HashMap;
use regex::Regex;

/// The counter on which Ray's Serve LLM dashboard joins, to give each worker its deployment and replica.
pub const RAY_REQUESTS: &str = "ray_serve_deployment_request_counter_total";

pub const NOTHING_KEPT: &str =
    "--keep has kept nothing: it must match a whole name, so write 'http_.*' and not 'http_'";

/// The endings that the samples of a family add to its name, by the family's type.
const ENDINGS: [(&str, &[&str]); 5] = [
    ("counter", &["", "_total"]),
    ("histogram", &["_bucket", "_count", "_sum"]),
    ("summary", &["", "_count", "_sum"]),
    ("gaugehistogram", &["_bucket", "_gcount", "_gsum"]),
    ("info", &["", "_info"]),
];

/// One value of `--keep`. As in Prometheus, it must match the whole of a name.
#[derive(Debug, Clone)]
pub struct NamePattern(Regex);

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::invalid("it is empty: write a regular expression of names, such as 'http_.*'"));
        }
        // The text is checked alone first, so that `a)|(b` cannot leave the group around it.
        Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map(Self).map_err(|error| {
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid(format!("it is not a regular expression ({cause}): write it like 'http_.*|process_.*'"))
        })
    }
}

/// The families to keep: Ray's counter, and those that the user asked for.
#[derive(Debug, Clone, Default)]
pub struct Keep(pub Vec<NamePattern>);

impl Keep {
    /// Whether a sample of this name is kept. `types` has the types that its page has declared.
    pub fn keeps(&self, name: &str, types: &HashMap<String, String>) -> bool {
        name == RAY_REQUESTS || self.asks_for(name, types)
    }

    /// Whether a pattern matches the name of the sample, of its family, or of another sample of the family. A part of a
    /// histogram would be of no use.
    pub fn asks_for(&self, name: &str, types: &HashMap<String, String>) -> bool {
        let matches = |name: &str| self.0.iter().any(|pattern| pattern.0.is_match(name));
        let matches_family = |&(family_type, endings): &(&str, &[&str])| {
            let families = endings.iter().filter_map(|ending| name.strip_suffix(ending));
            families
                .filter(|family| types.get(*family).is_some_and(|declared| declared == family_type))
                .any(|family| matches(family) || endings.iter().any(|ending| matches(&format!("{family}{ending}"))))
        };
        !self.0.is_empty() && (matches(name) || ENDINGS.iter().any(matches_family))
    }
}

/// Whether readers would take a sample of this name for one of vLLM's known metrics or the collector's, which are
/// stored without a prefix.
pub fn is_reserved(name: &str) -> bool {
    spelling::resolve(name).canonical != name
        || catalogue::is_about_collector(name)
        || catalogue::metrics().any(|metric| metric.name == name || metric.name == names::family(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept<'a>(pattern: &str, names: &[&'a str]) -> Vec<&'a str> {
        let keep = Keep(vec![NamePattern::parse(pattern).unwrap()]);
        let types = [("h", "histogram"), ("s", "summary"), ("c", "counter"), ("g", "gauge"), ("g_count", "gauge")];
        let types = types.into_iter().map(|(family, declared)| (family.into(), declared.into())).collect();
        names.iter().copied().filter(|name| keep.keeps(name, &types)).collect()
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        assert_eq!(kept("a|b.*", &["a", "ab", "xa", "b", "bc", "xb"]), ["a", "b", "bc"]);
    }

    #[test]
    fn a_family_is_kept_whole_by_any_of_its_names() {
        let names = ["h_bucket", "h_count", "h_sum", "h_created", "s", "s_sum", "c_total", "g", "g_count"];
        assert_eq!(kept("h", &names), ["h_bucket", "h_count", "h_sum"]);
        assert_eq!(kept(".*_bucket", &names), ["h_bucket", "h_count", "h_sum"]);
        assert_eq!(kept("s_count|c|g", &names), ["s", "s_sum", "c_total", "g"]);
    }

    #[test]
    fn rays_counter_is_always_kept() {
        assert!(Keep::default().keeps(RAY_REQUESTS, &HashMap::default()));
        assert_eq!(kept("x", &[RAY_REQUESTS, "ray_serve_num_http_requests_total"]), [RAY_REQUESTS]);
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        for (text, cause) in [("", "empty"), ("a(", "unclosed group"), ("a)|(b", "unopened group"), ("*", "repetition")]
        {
            let message = NamePattern::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains('\n'), "{message}");
        }
    }

    #[test]
    fn the_names_of_vllm_and_of_the_collector_are_reserved() {
        let reserved = [
            "num_requests_running",
            "gpu_cache_usage_perc",
            "e2e_request_latency_seconds_sum",
            "prometheus_build_info",
        ];
        assert!(reserved.into_iter().all(is_reserved));
        assert!(![RAY_REQUESTS, "http_requests_total", "lmcache:num_requests_running"].into_iter().any(is_reserved));
    }
}
