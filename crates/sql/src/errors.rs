//! Carries our errors through DataFusion, and puts its own into our words.

use datafusion::common::DataFusionError;
use finelog_model::error::Error;
use finelog_store::Location;

/// Wraps our own error so that [`explain`] finds it unchanged.
pub fn pass_through(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// `out_of_memory` gives the error for a query that was refused memory.
pub fn explain(error: &DataFusionError, store: &Location, out_of_memory: impl FnOnce() -> Error) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => out_of_memory(),
        DataFusionError::ParquetError(_) | DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => {
            Error::source(format!("a file of {store} is corrupt or unreadable: {}", error.strip_backtrace()))
        }
        root => Error::invalid(format!("SQL error: {}", root.message())),
    }
}
