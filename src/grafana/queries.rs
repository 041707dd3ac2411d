//! One query of a panel, a variable or an alert rule, from its JSON to its frames.

use std::sync::Arc;

use arrow::array::RecordBatch;
use finelog_engine::{Datasource, Request, for_alert, saved};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::notice::Notice;
use finelog_model::time::{Step, TimeRange};
use grafana_plugin_sdk::pluginv2::DataQuery;
use tokio_util::task::AbortOnDropHandle;

use super::frames;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Panel,
    AlertRule,
}

/// Writes one frame in the form that a door sends.
pub type Encode = fn(&RecordBatch) -> Result<Vec<u8>>;

/// Each query runs, and fails, in a task of its own. Dropping the future stops that task.
pub async fn answer(source: Arc<Datasource>, query: DataQuery, asker: Asker, encode: Encode) -> Result<Vec<Vec<u8>>> {
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let (request, notices) = request(&query)?;
        let mut answer = source.run(&request).await?;
        answer.notices.splice(..0, notices);
        if asker == Asker::AlertRule {
            answer = for_alert(answer)?;
        }
        frames::of(&query.ref_id, &answer, request.range)?.iter().map(encode).collect()
    }));
    let outcome: Result<_> = task.await.unwrap_or_else(|error| Err(error.into()));
    if let Err(error) = &outcome
        && error.kind() == ErrorKind::Internal
    {
        tracing::error!(%error, "a query failed");
    }
    outcome
}

fn request(query: &DataQuery) -> Result<(Request, Vec<Notice>)> {
    let (from, to) = query.time_range.map_or((0, 0), |range| (range.from_epoch_ms, range.to_epoch_ms));
    let range = if (from, to) == (0, 0) { TimeRange::ALL } else { TimeRange::new(from, to)? };
    // The step comes from the interval alone, so that an alert rule and a panel agree.
    let step = match (query.interval_ms, query.max_data_points) {
        (interval @ 1.., _) => Step::new(interval)?,
        (_, points @ 1..) => Step::new(1000)?.covering(range.width() as f64 / points as f64),
        _ => Step::MINUTE,
    };
    let (query, notices) = saved::parse_query(&query.json, &query.query_type)?;
    Ok((Request { query, range, step }, notices))
}
