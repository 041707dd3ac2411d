//! Reads the tracks of a few metrics, for the answers that no metric query gives.

use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::names::family;
use finelog_model::read::{Selector, SeriesReader};
use finelog_model::series::{Series, varies_within_producer};
use finelog_model::time::TimeRange;
use finelog_series::{Track, for_each_producer, gather};
use futures::TryStreamExt;

use crate::chart::{FIRST_TOKEN, REQUEST_LATENCY, TIME_PER_OUTPUT_TOKEN};
use crate::context::Context;

/// The histograms that the serve dashboard's panels read whole, so that their buckets are in the cache anyway. Of any
/// other, only the count and the sum are read.
const DRAWN: [&str; 3] = [FIRST_TOKEN, REQUEST_LATENCY, TIME_PER_OUTPUT_TOKEN];

/// Ray passes a worker's metrics on every 10 s, so they tell of work some time after it was done.
pub const RAY_DELAY_MS: i64 = 20_000;

/// How long after some work `series` may still be without it.
pub fn delay_ms(series: &Series) -> i64 {
    if series.label("WorkerId").is_empty() { 0 } else { RAY_DELAY_MS }
}

/// Passes each producer's tracks with these canonical `names` to `work`, on all cores, and then its results to `keep`.
///
/// The tracks reach back by the lookback, and on to the end of the range's last scrape. One family is held at a time.
pub async fn fold<T: Send + 'static>(
    context: &Context,
    reader: &dyn SeriesReader,
    names: &[&str],
    filters: &[Filter],
    range: TimeRange,
    work: impl Fn(&[Track]) -> T + Clone + Send + Sync + 'static,
    mut keep: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let scan = range.scan(context.shared.lookback_ms);
    let early: Vec<Filter> = filters.iter().filter(|filter| !varies_within_producer(&filter.key)).cloned().collect();
    for own in names.chunk_by(|a, b| family(a) == family(b)) {
        let with_buckets =
            own.iter().any(|name| family(name) == *name || name.ends_with("_bucket") || DRAWN.contains(&family(name)));
        let names = Some(own.iter().map(ToString::to_string).collect());
        let selector = Selector { with_buckets, ..Selector::new(names, early.clone(), scan) };
        let selected = reader.select(&selector, &context.budget).await?;
        let own: Vec<String> = own.iter().map(ToString::to_string).collect();
        let (filters, budget, work) = (filters.to_vec(), context.budget.clone(), work.clone());
        let is_wanted = move |series: &Series| own.contains(&series.name) && series.matches(&filters);
        let mut producers = gather(selected.series, scan);
        producers.retain(|producer| producer.series().any(|series| is_wanted(series)));
        let mut results =
            for_each_producer(producers, move |producer| Ok(work(&producer.tracks(&is_wanted, &budget)?.tracks)));
        while let Some(result) = results.try_next().await? {
            keep(result)?;
        }
    }
    Ok(())
}
