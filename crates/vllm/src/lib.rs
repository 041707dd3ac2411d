//! What is known of vLLM: its metrics, their spellings, its settings, its log, its nodes, and the rules of a diagnosis.

pub mod catalogue;
pub mod diagnosis;
pub mod log;
pub mod nodes;
pub mod requests;
pub mod roles;
pub mod settings;
pub mod spelling;
