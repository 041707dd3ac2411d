//! `CallResource`: the editors' calls, as Grafana passes them on.

use futures::stream::{self, BoxStream, StreamExt};
use grafana_plugin_sdk::pluginv2::resource_server::Resource;
use grafana_plugin_sdk::pluginv2::{CallResourceRequest, CallResourceResponse, StringList};
use tonic::{Request, Response, Status};

use super::Plugin;
use crate::grafana::{failure, resources};

#[tonic::async_trait]
impl Resource for Plugin {
    type CallResourceStream = BoxStream<'static, Result<CallResourceResponse, Status>>;

    async fn call_resource(
        &self,
        request: Request<CallResourceRequest>,
    ) -> Result<Response<Self::CallResourceStream>, Status> {
        let CallResourceRequest { plugin_context, path, body, .. } = request.into_inner();
        let (code, body) = match self.instances.get(plugin_context).await {
            Ok(source) => resources::answer(&source, &path, &body).await,
            Err(error) => failure(&error),
        };
        let headers = [("Content-Type".to_owned(), StringList { values: vec!["application/json".into()] })].into();
        let response = CallResourceResponse { code: code.into(), headers, body: body.to_string().into() };
        Ok(Response::new(stream::iter([Ok(response)]).boxed()))
    }
}
