//! Threads that only move messages. A window function can hold a query's threads for longer than
//! a ping may wait, and a busy worker must not look lost.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use finelog_model::error::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime};
use tonic_workers::Status;
use tonic_workers::body::Body;
use tonic_workers::codegen::Service;
use tonic_workers::codegen::http::{Request, Response};
use tonic_workers::server::NamedService;

const CORES_PER_THREAD: usize = 4;

pub fn threads() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let threads = finelog_model::limits::cores().div_ceil(CORES_PER_THREAD);
        Builder::new_multi_thread().worker_threads(threads).thread_name("network").enable_all().build()
    });
    RUNTIME.as_ref().map_err(Error::internal)
}

/// Hands each call to the threads that compute, where the tasks that it starts then run too.
#[derive(Clone)]
pub struct HandOver<S> {
    pub service: S,
    pub computing: Handle,
}

impl<S: NamedService> NamedService for HandOver<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for HandOver<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let is_greeting = request.uri().path().ends_with("/GetWorkerInfo");
        let call = self.service.call(request);
        if is_greeting {
            return call.boxed();
        }
        let failed = |error: tokio::task::JoinError| Ok(Status::internal(error.to_string()).into_http());
        self.computing.spawn(call).map(move |outcome| outcome.unwrap_or_else(failed)).boxed()
    }
}
