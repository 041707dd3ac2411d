//! Which single requests an exact answer is made of.

use std::sync::Arc;

use finelog_model::series::Series;
use finelog_vllm::requests::Quantity;

use crate::plan::Plan;

#[derive(Debug, Clone)]
pub struct RequestRows {
    pub quantity: Quantity,
    pub choice: Choice,
    /// The plan of the groups that have no such requests, if there are any.
    pub others: Option<Box<Plan>>,
}

#[derive(Debug, Clone)]
pub enum Choice {
    /// This observer's requests that pass the plan's filters, grouped by their own labels.
    OfObserver(String),
    /// The requests of these series, each with its group. They took labels from their serve's metrics.
    Listed(Vec<(Arc<Series>, Vec<String>)>),
}
