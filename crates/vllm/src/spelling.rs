//! The names that one metric is stored under, and its one canonical name.

use std::collections::BTreeSet;

use finelog_model::names::Spelling;
use finelog_model::series::{IdentityColumns, Series};

use super::catalogue::{self, MetricType};

/// Exporters' prefixes, newest first. The last two are Ray's.
pub const PREFIXES: [&str; 4] = ["vllm:", "vllm_", "ray_vllm_", "ray_vllm:"];
pub const RAY_PREFIX: &str = "ray_";

/// The old and new beginnings of renamed metrics.
pub const RENAMES: [(&str, &str); 3] = [
    ("gpu_cache_usage_perc", "kv_cache_usage_perc"),
    ("gpu_prefix_cache_", "prefix_cache_"),
    ("time_per_output_token_seconds", "inter_token_latency_seconds"),
];

/// A spelling's age ranks the names of one metric, and the lowest age wins. An old name adds `RENAMED_AGE` to it, and a
/// Ray counter without `_total` adds `BARE_AGE`.
pub const RENAMED_AGE: u8 = 20;
pub const BARE_AGE: u8 = 10;

/// The attribute that marks a series which is not vLLM's, and was kept beside vLLM's own. Its stored name is its only
/// spelling. Without the mark it would pass for vLLM's, since `vllm:` is removed from a name that is stored.
pub const KEPT_MARKER: (&str, &str) = ("source_kept", "true");

pub fn is_kept(series: &Series) -> bool {
    series.json_label(KEPT_MARKER.0) == Some(KEPT_MARKER.1)
}

/// Builds the series that these stored columns identify, under its canonical name.
pub fn identify(columns: IdentityColumns<'_>) -> Series {
    Series::new(columns, resolve(columns.name))
}

/// Finds the canonical name of a stored name, and how old that spelling is.
pub fn resolve(stored: &str) -> Spelling {
    let (mut age, unprefixed) =
        (1..).zip(PREFIXES).find_map(|(age, prefix)| Some((age, stored.strip_prefix(prefix)?))).unwrap_or((0, stored));
    let through_ray = age > 0 && stored.starts_with(RAY_PREFIX);
    let renamed = RENAMES.iter().find_map(|(old, new)| Some(format!("{new}{}", unprefixed.strip_prefix(old)?)));
    age += RENAMED_AGE * u8::from(renamed.is_some());
    let mut canonical = renamed.unwrap_or_else(|| unprefixed.to_owned());
    let bare_counter = through_ray && bare_counters().any(|bare| bare == canonical);
    if bare_counter {
        canonical.push_str("_total");
        age += BARE_AGE;
    }
    Spelling { canonical, age, bare_counter }
}

/// The known counters' names without `_total`.
pub fn bare_counters() -> impl Iterator<Item = &'static str> {
    catalogue::metrics()
        .filter(|metric| metric.metric_type == MetricType::Counter)
        .filter_map(|metric| metric.name.strip_suffix("_total"))
}

/// Every stored name that resolves to `canonical`.
pub fn stored_names(canonical: &str) -> BTreeSet<String> {
    let mut stems = vec![canonical.to_owned()];
    stems.extend(RENAMES.iter().find_map(|(old, new)| Some(format!("{old}{}", canonical.strip_prefix(new)?))));
    let bare: Vec<String> = stems.iter().filter_map(|stem| stem.strip_suffix("_total")).map(String::from).collect();
    stems
        .iter()
        .chain(&bare)
        .flat_map(|stem| [""].iter().chain(&PREFIXES).map(move |prefix| format!("{prefix}{stem}")))
        .filter(|stored| resolve(stored).canonical == canonical)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_resolves_and_is_listed() {
        for (stored, canonical) in [
            ("vllm:num_requests_running", "num_requests_running"),
            ("ray_vllm:generation_tokens", "generation_tokens_total"),
            ("ray_vllm_gpu_prefix_cache_hits", "prefix_cache_hits_total"),
            ("vllm_gpu_cache_usage_perc", "kv_cache_usage_perc"),
            ("time_per_output_token_seconds_sum", "inter_token_latency_seconds_sum"),
            ("request_time_per_output_token_seconds_sum", "request_time_per_output_token_seconds_sum"),
            ("generation_tokens", "generation_tokens"),
            ("ray_node_cpu_count", "ray_node_cpu_count"),
        ] {
            assert_eq!(resolve(stored).canonical, canonical);
            assert!(stored_names(canonical).contains(stored), "{stored}");
        }
    }

    #[test]
    fn newer_spellings_are_younger() {
        assert!(resolve("ray_vllm:prompt_tokens_total").age < resolve("ray_vllm:prompt_tokens").age);
        assert!(resolve("ray_vllm:kv_cache_usage_perc").age < resolve("gpu_cache_usage_perc").age);
    }
}
