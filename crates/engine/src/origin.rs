//! Gives the answer of generated SQL what only its metric query knows: its name, its unit and its notices.

use finelog_metric::{BareLines, Basis, MetricQuery, legend, plan};
use finelog_model::answer::{Answer, Body, Line};
use finelog_model::error::Result;
use finelog_model::label_sql::REQUESTS_VIEW;
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Bounds;
use finelog_vllm::requests::Quantity;
use itertools::Itertools;

use crate::context::Context;
use crate::metric_query::{Question, Widening};
use crate::request::SqlQuery;

/// The column of the generated SQL. Under another name, a column is the user's own and takes no name or unit.
const VALUE_COLUMN: &str = "value";

/// Notices depend on the samples in the range, so the origin is computed again.
pub async fn describe(
    context: &Context,
    query: &SqlQuery,
    range: TimeRange,
    step: Step,
    answer: &mut Answer,
) -> Result<()> {
    let Some(origin) = &query.origin else { return Ok(()) };
    let filters = [&query.filters[..], &query.ad_hoc_filters, &origin.filters].concat();
    let reads_requests = query.raw_sql.contains(&format!("FROM {REQUESTS_VIEW}("))
        && Quantity::of_metric(&plan::metric_name(origin)?).is_some();
    let basis = if reads_requests { Basis::Requests } else { Basis::Buckets };
    let origin = MetricQuery { filters, basis, ..MetricQuery::clone(origin) };
    let evaluated =
        async { Question::new(context, &origin, range, step, Widening::ToCadence)?.evaluate(context).await };
    let evaluated = evaluated.await.map_err(|error| error.within("origin, the metric query behind this SQL"))?;

    let mut notices = std::mem::take(&mut answer.notices);
    notices.extend(evaluated.notices.iter().cloned());
    if answer.body.is_empty() {
        notices.extend(evaluated.why_empty(context).await?);
    }
    answer.notices = notices.into_iter().unique_by(|notice| notice.text.clone()).collect();

    let (Body::Lines(_, lines), plan) = (&mut answer.body, &evaluated.plan) else { return Ok(()) };
    for line in lines.iter_mut().filter(|line| line.name == VALUE_COLUMN) {
        line.name.clone_from(&plan.metric);
        line.unit = legend::unit(plan);
        line.bounds = bounds(line, &evaluated.lines);
        line.legend = Some(legend::of_metric(&query.legend, plan, line));
    }
    Ok(())
}

/// The bounds of the origin's estimate, if the SQL still gives that estimate.
fn bounds(line: &Line, origin: &BareLines) -> Option<Bounds> {
    let labels = line.labels.iter().map(|(_, value)| value.clone()).collect_vec();
    let bounds = origin.bounds.get(&labels)?;
    let estimate = origin.lines.iter().find(|bare| bare.labels == labels)?.points.first()?.1;
    matches!(line.points[..], [(_, value)] if (value - estimate).abs() <= 1e-9 * estimate.abs()).then_some(*bounds)
}
