//! Writes a plan as SQL over `telemetry_deltas`.

mod alignment;
mod counter;
mod endings;
mod gauge;
mod histogram;
mod observation;
mod total;
mod writer;

pub use writer::Purpose;
use writer::Writer;

use crate::plan::{Operation, Plan};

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
    sql.finish(purpose)
}
