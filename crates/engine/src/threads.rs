//! The threads that queries run on.
//!
//! Some work cannot be interrupted, such as planning a large statement. Since it runs here, the threads of whoever
//! asked stay free: to answer other calls, and to report a timeout when it is due.

use std::sync::LazyLock;

use finelog_model::error::{Error, Result};
use finelog_model::limits::cores;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Planning SQL recurses as deep as the SQL nests. Only the part of a stack that is used takes memory.
pub const STACK_BYTES: usize = 128 << 20;

/// Starts `work`, which stops at its next await once the handle is dropped.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<AbortOnDropHandle<T>> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores()).thread_name("query").thread_stack_size(STACK_BYTES).enable_all().build()
    });
    Ok(AbortOnDropHandle::new(RUNTIME.as_ref().map_err(Error::internal)?.spawn(work)))
}
