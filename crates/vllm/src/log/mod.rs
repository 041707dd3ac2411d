//! The lines of vLLM's log: their levels, and the three kinds that hold numbers.
//!
//! The collector reads them from a file, and queries read them from Finelog's table `log`.

pub mod failure;
pub mod iteration;
mod level;
pub mod ray_replicas;
pub mod settings_line;
pub mod status;
pub mod status_samples;
pub mod text;
pub mod wrapping;

pub use level::Level;

/// The labels of the rows that are made of an engine's lines.
pub fn labels<'a>(engine: &'a str, ray_replica: Option<&'a str>) -> impl Iterator<Item = (&'a str, &'a str)> {
    [("engine", engine), ("metric_source", "vllm")].into_iter().chain(ray_replica.map(|replica| ("ReplicaId", replica)))
}
