//! Computes a metric query's statistic from single requests.

use finelog_metric::{BareLines, Observed, Plan};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::notice::{Code, Notice};
use finelog_model::unit::Bounds;
use finelog_series::requests::Slice;
use finelog_vllm::requests::Quantity;

use super::{Selection, requests};

pub async fn lines(selection: &Selection, plan: &Plan, quantity: Quantity, budget: &Budget) -> Result<BareLines> {
    let mut answer = BareLines::default();
    for (group, seen) in &selection.groups {
        let _memory = budget.reserve(seen.succeeded() * 2 * size_of::<f64>())?;
        let mut observed = Observed::default();
        for slice in seen.successes() {
            budget.checkpoint().await?;
            observed.add(plan, slice.times(), slice.inputs(quantity).map(|inputs| quantity.of(inputs)));
        }
        answer.lines.extend(observed.lines(plan, group, budget).await?);
        budget.limits().check_answer(answer.lines.len(), answer.points())?;
    }
    if plan.is_one_quantile() {
        let bounds =
            answer.lines.iter().filter_map(|line| Some((line.labels.clone(), Bounds::exact(line.points.first()?.1))));
        answer.bounds = bounds.collect();
    }
    Ok(answer)
}

/// Warns of the selected requests that succeeded, and whose records lack `quantity`.
pub fn unknown(selection: &Selection, quantity: Quantity) -> Option<Notice> {
    let lacking = |slice: Slice| slice.inputs(quantity).filter(|inputs| !quantity.is_known(*inputs)).count();
    let count: usize = selection.groups.values().flat_map(|seen| seen.successes()).map(lacking).sum();
    let text = format!("The records of {} lack {}, and are left out.", requests(count), quantity.inputs()[0].key());
    (count > 0).then(|| Notice::new(Code::PartOfRequests, text))
}
