//! The nodes that some serves ran on, and when.

use std::collections::{BTreeMap, BTreeSet};

use finelog_model::read::Sighting;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_vllm::nodes::NODE;
use itertools::Itertools;

/// A node and a serve each report about once a minute, and not at the same moment.
const MARGIN_MS: i64 = 60_000;

/// By cluster and node. The times of one node are in order, and apart.
#[derive(Debug, Default)]
pub struct Tenancy(BTreeMap<(String, String), Vec<TimeRange>>);

impl Tenancy {
    /// From `sightings` of the serves' series. A process is taken to have stayed on its node through a gap.
    pub fn of(sightings: &[Sighting]) -> Self {
        let mut processes = BTreeMap::<_, (i64, i64)>::new();
        for Sighting { series, first, last } in sightings.iter().filter(|seen| !seen.series.label(NODE).is_empty()) {
            let place = (series.cluster.clone(), series.label(NODE).to_owned());
            let span = processes.entry((place, &series.resource_json)).or_insert((*first, *last));
            *span = (span.0.min(*first), span.1.max(*last));
        }
        let join = |spans: Vec<(i64, i64)>| {
            let wide = spans.into_iter().sorted().map(|(first, last)| (first - MARGIN_MS, last + MARGIN_MS));
            let apart = wide.coalesce(|a, b| if b.0 <= a.1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) });
            apart.filter_map(|(from, to)| TimeRange::new(from, to).ok()).collect()
        };
        let nodes = processes.into_iter().map(|((place, _), span)| (place, span)).into_group_map();
        Self(nodes.into_iter().map(|(place, spans)| (place, join(spans))).collect())
    }

    pub fn nodes(&self) -> BTreeSet<String> {
        self.0.keys().map(|(_, node)| node.clone()).collect()
    }

    /// The parts of `range` in which a serve was on the node that reports `series`.
    pub(crate) fn times(&self, series: &Series, range: TimeRange) -> Vec<TimeRange> {
        let own = self.0.get(&(series.cluster.clone(), series.label(NODE).to_owned())).into_iter().flatten();
        let shared = own.map(|own| (own.from().max(range.from()), own.to().min(range.to())));
        shared.filter(|(from, to)| from < to).filter_map(|(from, to)| TimeRange::new(from, to).ok()).collect()
    }
}
