//! A block's scheduler steps and requests as bytes, for the disk cache.

use std::borrow::Cow;
use std::sync::Arc;

use finelog_model::series::{IdentityColumns, Series};
use finelog_vllm::spelling;
use serde::{Deserialize, Serialize};

use crate::block::Block;
use crate::requests::{RequestChunk, RequestColumns};
use crate::steps::{SchedulerStep, StepChunk};

type Identity<'a> = [&'a str; 6];

#[derive(Serialize, Deserialize)]
struct Events<'a> {
    #[serde(borrow)]
    steps: Vec<(Identity<'a>, Arc<[SchedulerStep]>)>,
    #[serde(borrow)]
    requests: Vec<(Identity<'a>, Cow<'a, RequestColumns>)>,
}

pub fn pack(block: &Block) -> Option<Vec<u8>> {
    let steps = block.steps.iter().map(|chunk| (identity(&chunk.series), Arc::clone(&chunk.steps)));
    let requests = block.requests.iter().map(|chunk| (identity(&chunk.series), Cow::Borrowed(&chunk.columns)));
    bincode::serialize(&Events { steps: steps.collect(), requests: requests.collect() }).ok()
}

/// `None` if the bytes are not from [`pack`].
pub fn unpack(bytes: &[u8]) -> Option<Block> {
    let Events { steps, requests } = bincode::deserialize(bytes).ok()?;
    let steps = steps.into_iter().map(|(identity, steps)| StepChunk::sharing(series(identity), steps));
    let requests = requests.into_iter().map(|(identity, own)| RequestChunk::new(series(identity), own.into_owned()));
    Some(Block::of_events(steps.map(Arc::new).collect(), requests.map(Arc::new).collect()))
}

fn identity(series: &Series) -> Identity<'_> {
    let IdentityColumns { name, cluster, service, kind, resource_json, attributes_json } = series.identity();
    [name, cluster, service, kind, resource_json, attributes_json]
}

fn series([name, cluster, service, kind, resource_json, attributes_json]: Identity<'_>) -> Arc<Series> {
    Arc::new(spelling::identify(IdentityColumns { name, cluster, service, kind, resource_json, attributes_json }))
}
