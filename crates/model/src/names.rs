//! How metric names relate to one another, whichever program exports them.
//!
//! A histogram or summary is stored as several *components*, whose names end in `_bucket`, `_count` and `_sum`. Their
//! common beginning names the *family*. Any other metric is a family by itself.

use std::collections::BTreeSet;

/// The endings of a histogram's or summary's components.
pub const COMPONENTS: [&str; 3] = ["_bucket", "_count", "_sum"];

/// What a stored name means. One metric can be stored under several names, such as `vllm:x` and `ray_vllm_x`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spelling {
    /// The one name that queries use for all of them.
    pub canonical: String,
    /// Where a process exports one metric under several names, the name with the lowest age counts.
    pub age: u8,
    /// Whether this is Ray's gauge copy of a counter, which is cumulative whatever its rows say.
    pub bare_counter: bool,
}

/// `name` without a component's ending.
pub fn family(name: &str) -> &str {
    COMPONENTS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// The names of `family`'s components.
pub fn components(family: &str) -> [String; 3] {
    COMPONENTS.map(|ending| format!("{family}{ending}"))
}

/// The series in which Prometheus's clients give the time at which the counter or component `name` began, if it is one.
pub fn created(name: &str) -> Option<String> {
    ["_count", "_sum", "_total"].iter().find_map(|ending| Some(format!("{}_created", name.strip_suffix(ending)?)))
}

/// Whether `name` is an info metric, which says everything in its labels.
pub fn is_info(name: &str) -> bool {
    name.ends_with("_info")
}

/// `names`, and the other components of any component among them: a scrape is judged as a whole.
pub fn with_siblings<'a>(names: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for name in names {
        all.insert(name.clone());
        if family(name) != name {
            all.extend(components(family(name)));
        }
    }
    all
}
