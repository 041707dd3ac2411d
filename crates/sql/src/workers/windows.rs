//! Makes up for what a serialized plan leaves out about window functions.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{ConstExpr, EquivalenceProperties};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::guard_node::GuardNode;
use super::protocol::PlanNode;

/// DataFusion 55 drops these without a word, and the function would give other numbers. Only
/// `Debug` shows them all.
const DROPPED: [(&str, &str); 3] = [
    ("ignore_nulls: true", "IGNORE NULLS"),
    ("filter: Some(", "FILTER"),
    ("is_reversed: true", "the opposite order of another"),
];

fn functions(node: &PlanNode) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr)).unwrap_or_default()
}

/// What a worker would not learn about some window function in `plan`.
pub fn lost_in_transit(plan: &PlanNode) -> Option<&'static str> {
    let described = format!("{:?}", functions(plan));
    let own = DROPPED.iter().find(|(field, _)| described.contains(field)).map(|(_, feature)| *feature);
    own.or_else(|| plan.children().into_iter().find_map(lost_in_transit))
}

/// Has a window accept that each partition's rows arrive together.
///
/// The coordinator leaves a sort key out if an earlier stage has fixed its value or its order. A
/// worker knows nothing of earlier stages, so its window would refuse rows that are in order. Keys
/// that are called constant pass that check, and are still compared to find each partition's end.
/// Nothing above the window sees the claim.
pub fn trust_order(node: PlanNode) -> Result<Transformed<PlanNode>> {
    let Some(function) = functions(&node).first() else { return Ok(Transformed::no(node)) };
    let keys = function.partition_by().to_vec();
    let proven = Arc::clone(node.properties());
    let claim = |input: PlanNode| {
        let mut facts = EquivalenceProperties::new(input.schema());
        facts.add_constants(keys.iter().cloned().map(ConstExpr::from))?;
        let claimed = input.properties().as_ref().clone().with_eq_properties(facts);
        Ok(Transformed::yes(GuardNode::claiming(Arc::new(claimed), input)))
    };
    Ok(Transformed::yes(GuardNode::claiming(proven, node.map_children(claim).data()?)))
}
