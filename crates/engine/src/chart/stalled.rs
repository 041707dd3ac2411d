//! For how long each engine has been stalled, by the diagnosis's rule, as numbers for an alert.

use finelog_model::answer::{Answer, Body, Shape};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::time::TimeRange;
use finelog_model::unit::Unit;
use finelog_vllm::diagnosis::{Signal, stalled_ms};

use super::line;
use crate::context::Context;
use crate::diagnose::evidence::Evidence;
use crate::request::Chart;

const SIGNALS: [Signal; 6] = [
    Signal::Running,
    Signal::Waiting,
    Signal::KvCache,
    Signal::PromptTokens,
    Signal::GeneratedTokens,
    Signal::Finishes,
];

pub async fn run(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let evidence = Evidence::of_scrapes(context, filters, range, &SIGNALS).await?;
    let mut lines = Vec::new();
    for (id, job) in &evidence.jobs {
        context.budget.checkpoint().await?;
        lines.extend(job.replicas.iter().filter_map(|replica| {
            let point = (range.from(), stalled_ms(replica)? as f64 / 1000.0);
            Some(line(Chart::Stalled, &[("job_id", id), ("replica", &replica.name)], Unit::Seconds, vec![point]))
        }));
    }
    context.budget.limits().check_answer(lines.len(), lines.len())?;
    Ok(Answer { sql: evidence.method, ..Answer::new(Body::Lines(Shape::Instant, lines)) })
}
