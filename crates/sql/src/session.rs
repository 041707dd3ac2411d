//! What every DataFusion session has in common, here and on workers.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use finelog_model::error::{Error, Result};

use crate::bounded_functions::bounded_functions;
use crate::finelog_functions::finelog_functions;

/// Gives queries the memory of `pool`, and no disk to spill to.
pub fn runtime(pool: Arc<dyn MemoryPool>) -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled))
        .build_arc()
        .map_err(Error::internal)
}

/// Adds Finelog's functions and the bounded ones, in place of DataFusion's of the same names.
pub fn with_functions(session: SessionStateBuilder) -> Result<SessionState> {
    let mut state = session.build();
    for function in finelog_functions().into_iter().chain(bounded_functions()) {
        state.register_udf(function).map_err(Error::internal)?;
    }
    Ok(state)
}
