//! What a coordinator and its workers must agree on.

/// A part of a physical plan, which is what a worker is sent.
pub type PlanNode = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// Plans and hashes are not stable between releases, so all sides must run the same one.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The location of the store whose files a task names, in base64.
pub const SOURCE_HEADER: &str = "x-finelog-source";
