//! go-plugin's `GRPCController` service, whose one call asks the plugin to exit.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::Notify;
use tonic::body::BoxBody;
use tonic::codec::ProstCodec;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, NamedService, UnaryService};
use tonic::{Request, Response, Status};

#[derive(Debug, Clone, Default)]
pub struct Controller(Arc<Notify>);

impl Controller {
    pub async fn stopped(&self) {
        self.0.notified().await;
        // The reply is still on its way out.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl NamedService for Controller {
    const NAME: &'static str = "plugin.GRPCController";
}

struct Shutdown(Arc<Notify>);

impl UnaryService<()> for Shutdown {
    type Response = ();
    type Future = std::future::Ready<Result<Response<()>, Status>>;

    fn call(&mut self, _request: Request<()>) -> Self::Future {
        self.0.notify_one();
        std::future::ready(Ok(Response::new(())))
    }
}

impl Service<http::Request<BoxBody>> for Controller {
    type Response = http::Response<BoxBody>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<BoxBody>) -> Self::Future {
        let shutdown = Shutdown(Arc::clone(&self.0));
        Box::pin(async move {
            Ok(match request.uri().path() {
                "/plugin.GRPCController/Shutdown" => Grpc::new(ProstCodec::default()).unary(shutdown, request).await,
                _ => Status::unimplemented("").into_http(),
            })
        })
    }
}
