//! Lets the segments that hold a series share one copy of it. No answer depends on their doing so.

use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock};

use finelog_model::series::{IdentityColumns, Series};
use finelog_vllm::spelling;
use foldhash::fast::FixedState;

const CAPACITY: usize = 16_384;

#[derive(Debug, Default)]
pub struct Interner(RwLock<foldhash::HashMap<[u64; 6], Entry>>);

#[derive(Debug)]
struct Entry {
    /// The three identity columns that a series does not keep as they are stored.
    name: Box<str>,
    kind: Box<str>,
    cluster: Box<str>,
    series: Arc<Series>,
}

/// Many series share each of their long strings, so a caller hashes a string once for all of them.
pub fn hash_text(text: &str) -> u64 {
    FixedState::default().hash_one(text)
}

impl Interner {
    /// Takes the identity columns with their hashes. Returns the series and whether it is new, or `None` for events.
    pub fn intern(&self, columns: [(&str, u64); 6]) -> Option<(Arc<Series>, bool)> {
        let key = columns.map(|(_, hash)| hash);
        let [name, cluster, service, kind, resource_json, attributes_json] = columns.map(|(text, _)| text);
        if kind == "event" {
            return None;
        }
        if let Some(entry @ Entry { series, .. }) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key)
            && [
                &*entry.name,
                &entry.kind,
                &entry.cluster,
                &series.service,
                &series.resource_json,
                &series.attributes_json,
            ] == [name, kind, cluster, service, resource_json, attributes_json]
        {
            return Some((Arc::clone(series), false));
        }
        let series = Arc::new(spelling::identify(IdentityColumns {
            name,
            cluster,
            service,
            kind,
            resource_json,
            attributes_json,
        }));
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= CAPACITY {
            known.clear();
        }
        known.insert(
            key,
            Entry { name: name.into(), kind: kind.into(), cluster: cluster.into(), series: Arc::clone(&series) },
        );
        Some((series, true))
    }
}
