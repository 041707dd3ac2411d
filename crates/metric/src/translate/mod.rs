//! Writes a plan as SQL over `telemetry_deltas`, or over `requests`.

mod alignment;
mod counter;
mod endings;
mod gauge;
mod histogram;
mod observation;
mod total;
mod writer;

use finelog_model::quote::{identifier, literal};
use itertools::Itertools;
pub use writer::Purpose;
use writer::Writer;

use crate::bare_lines::column_name;
use crate::plan::{Operation, Plan};
use crate::request_rows::{Choice, RequestRows};

/// The SQL of `plan`. `prefix` begins each CTE's name: DataFusion refuses a name that an enclosing query has used.
pub fn translate(plan: &Plan, purpose: Purpose, prefix: &str) -> String {
    let mut sql = Writer::new(plan, purpose, prefix);
    match &plan.operation {
        Operation::Increase => counter::increase(&mut sql),
        Operation::Total => total::write(&mut sql),
        Operation::Lifetime => counter::lifetime(&mut sql),
        Operation::Rate => counter::rate(&mut sql),
        Operation::Gauge(over, across) => gauge::write(&mut sql, *over, *across),
        Operation::Snapshots(statistic) => histogram::write(&mut sql, statistic),
        Operation::Observations(statistic) => observation::write(&mut sql, statistic),
    }
    let own = sql.finish(purpose);
    let Some(RequestRows { choice: Choice::Listed(sources), others: Some(others), .. }) = &plan.requests else {
        return own;
    };
    let is_exact = sources.iter().map(|(_, group)| group).unique().map(|group| {
        let labels = plan.group_by.iter().zip(group);
        labels.map(|(key, value)| format!("{} = {}", identifier(&column_name(key)), literal(value))).join(" AND ")
    });
    format!(
        "SELECT * FROM (\n{own}\n) AS exact\nUNION ALL\nSELECT * FROM (\n{}\n) AS estimated\nWHERE NOT ({})",
        translate(others, purpose, &format!("{prefix}bucket_")),
        { is_exact }.join(" OR ")
    )
}
