//! Warns of a line that adds prefill replicas to decode replicas, and so counts each request twice.

use std::collections::{BTreeMap, BTreeSet};

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::{Selector, SeriesReader};
use finelog_model::series::Series;
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::gather;
use finelog_vllm::roles::{self, GENERATED_TOKENS, REQUESTS, Role};
use itertools::Itertools;

use crate::plan::Plan;
use crate::survey::Survey;
use crate::tally::Tally;

/// The labels that a serve's replicas share, whatever their roles.
const SERVE_LABELS: [&str; 2] = ["job_id", "model_name"];

/// Tells a replica from all others.
fn replica(series: &Series) -> (&str, &str) {
    (series.label("job_id"), &series.replica)
}

/// It reads two counters, at the end of each serve that has several replicas in one line.
pub async fn check(reader: &dyn SeriesReader, plan: &Plan, survey: &Survey, budget: &Budget) -> Result<Option<Notice>> {
    if !roles::is_counted_by_both(&plan.metric) {
        return Ok(None);
    }
    let serve =
        |tally: &&Tally| (plan.group_of(&tally.series), SERVE_LABELS.map(|key| tally.series.label(key).to_owned()));
    let serves = survey.used.iter().filter(|tally| tally.speaks_for_producer()).into_group_map_by(serve).into_values();
    let serves = serves.filter(|serve| !serve.iter().map(|tally| replica(&tally.series)).all_equal()).collect_vec();
    let ends = serves.iter().filter_map(|serve| serve.iter().map(|tally| tally.last_ms).max());
    let Some((earliest, latest)) = ends.minmax().into_option() else { return Ok(None) };

    // With the query's own filter on jobs, these counters are often in the cache for another panel.
    let jobs = plan.filters.iter().filter(|filter| filter.key == "job_id").cloned().collect();
    let range = TimeRange::new(earliest - plan.longest_interval_ms(), latest + SCRAPE_SPREAD_MS)?;
    let selector = Selector::new(Some(BTreeSet::from([REQUESTS, GENERATED_TOKENS].map(String::from))), jobs, range);
    let selected = reader.select(&selector, budget).await?;
    let counters =
        gather(selected.series, range).into_iter().flat_map(|producer| producer.into_members()).collect_vec();
    let mut totals: BTreeMap<(&str, &str), (f64, f64)> = BTreeMap::new();
    for counter in &counters {
        let (requests, tokens) = totals.entry(replica(&counter.series)).or_default();
        *(if counter.series.name == REQUESTS { requests } else { tokens }) += counter.last_value().unwrap_or(0.0);
    }

    let role = |tally: &Tally| {
        totals.get(&replica(&tally.series)).and_then(|&(requests, tokens)| roles::role(requests, tokens))
    };
    let mixed = serves.iter().filter(|serve| serve.iter().any(|tally| role(tally) == Some(Role::Generating)));
    let prefill = mixed.flatten().copied().filter(|tally| role(tally) == Some(Role::Prefill));
    let text = format!(
        "Some replicas generate one token for each request, as prefill replicas do. A decode replica counts the same requests, \
         so {} has each of them twice: filter the prefill replicas out, or group by replica.",
        plan.metric
    );
    Ok(plan.notice(Code::CountedTwice, text, prefill.map(|tally| &*tally.series)))
}
