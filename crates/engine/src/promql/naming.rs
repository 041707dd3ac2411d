//! The name and the labels that a stored series has in PromQL, and whether a selector takes it.

use std::collections::BTreeSet;

use finelog_model::labels::{Filter, required_values};
use finelog_model::read::Selector;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_promql::{Labels, NAME};
use finelog_store::is_of_vllm;
use finelog_vllm::catalogue::{self, SOURCE_AVAILABLE};
use finelog_vllm::spelling::{self, PREFIXES};

/// The name that [`SOURCE_AVAILABLE`] has in PromQL.
pub const UP: &str = "up";

/// The labels that say how a row was collected.
const MARKERS: [&str; 3] = ["source_kind", "source_temporality", spelling::KEPT_MARKER.0];

/// Each label that a series has even if its rows lack it, with the label of ours that it comes from.
const DERIVED: [(&str, &str); 3] = [("job", "job_id"), ("instance", "task_id"), ("cluster", "cluster")];

/// The data source's own filters offer these. They are PromQL's labels only where a row stores them.
const ONLY_OURS: [&str; 2] = ["replica", "service"];

/// The name under which a series is listed.
pub fn listed_name(series: &Series) -> String {
    match series.name.as_str() {
        SOURCE_AVAILABLE => UP.to_owned(),
        name if has_spellings(series) => format!("{}{name}", PREFIXES[0]),
        name => name.to_owned(),
    }
}

fn has_spellings(series: &Series) -> bool {
    let is_other = spelling::is_kept(series) || catalogue::is_about_collector(&series.name);
    !is_other && (series.spelling_age > 0 || is_of_vllm(series) || catalogue::find(series.family()).is_some())
}

/// All labels but the name.
pub fn labels(series: &Series) -> Labels {
    let stored = series.json_labels().filter(|(key, _)| !MARKERS.contains(key) && *key != NAME);
    Labels::new(stored.chain(DERIVED.map(|(key, ours)| (key, series.label(ours)))))
}

/// What [`labels`] gives for one key.
pub fn label<'a>(series: &'a Series, key: &str) -> &'a str {
    let stored = series.json_label(key).filter(|value| !value.is_empty() && !MARKERS.contains(&key));
    let derived = || DERIVED.iter().find(|(own, _)| *own == key).map(|(_, ours)| series.label(ours));
    stored.or_else(derived).unwrap_or("")
}

/// One selector, with the filters of the panel that it is in.
pub struct Matching<'a> {
    own: &'a [Filter],
    outer: &'a [Filter],
    /// If the selector lists names: each as it is spelt there, with its canonical form.
    spelt: Option<Vec<(String, String)>>,
}

impl<'a> Matching<'a> {
    pub fn new(own: &'a [Filter], outer: &'a [Filter]) -> Self {
        let with_canonical = |name: String| (name.clone(), spelling::resolve(&name).canonical);
        let spelt = required_values(own, NAME).map(|names| names.into_iter().map(with_canonical).collect());
        Self { own, outer, spelt }
    }

    /// Whether [`Self::selector`] reads only some names.
    pub fn lists_names(&self) -> bool {
        self.spelt.is_some()
    }

    /// Reads at least the series that match. It tests only the labels that mean the same to the reader.
    pub fn selector(&self, range: TimeRange) -> Selector {
        let names = self.spelt.as_ref().map(|spelt| {
            let canonical: BTreeSet<String> = spelt.iter().map(|(_, canonical)| canonical.clone()).collect();
            let available = canonical.contains(UP).then(|| SOURCE_AVAILABLE.to_owned());
            canonical.into_iter().chain(available).collect()
        });
        let is_plain = |key: &str| {
            ![NAME, "le"].contains(&key)
                && !MARKERS.contains(&key)
                && !ONLY_OURS.contains(&key)
                && DERIVED.iter().all(|(derived, _)| *derived != key)
        };
        Selector::new(names, self.filters().filter(|filter| is_plain(&filter.key)).cloned().collect(), range)
    }

    /// The name under which the selector gets the series, if it does.
    pub fn name(&self, series: &Series) -> Option<String> {
        let passes = |filter: &Filter| filter.key == NAME || filter.matches(label(series, &filter.key));
        let passes_outer =
            |filter: &Filter| match ONLY_OURS.contains(&filter.key.as_str()) && label(series, &filter.key).is_empty() {
                true => series.matches([filter]),
                false => passes(filter),
            };
        if !self.own.iter().all(passes) || !self.outer.iter().all(passes_outer) {
            return None;
        }
        let listed = listed_name(series);
        let on_name = || self.filters().filter(|filter| filter.key == NAME);
        let is_wanted = |name: &String| on_name().all(|filter| filter.matches(name));
        if is_wanted(&listed) {
            return Some(listed);
        }
        match &self.spelt {
            Some(spelt) => {
                let is_spelling = |(name, canonical): &&(String, String)| {
                    series.name == *if has_spellings(series) { canonical } else { name }
                };
                spelt.iter().filter(is_spelling).map(|(name, _)| name.clone()).find(is_wanted)
            }
            // What a selector rules out by its listed name must not come back under another.
            None if has_spellings(series) && on_name().all(|filter| !filter.negated || filter.matches(&listed)) => {
                let stored = series.identity().name;
                let stems = [&series.name, PREFIXES.iter().find_map(|own| stored.strip_prefix(own)).unwrap_or(stored)];
                itertools::iproduct!(stems, PREFIXES).map(|(stem, prefix)| format!("{prefix}{stem}")).find(is_wanted)
            }
            None => None,
        }
    }

    fn filters(&self) -> impl Iterator<Item = &'a Filter> + use<'a> {
        self.own.iter().chain(self.outer)
    }
}
