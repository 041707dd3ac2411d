//! What is known of vLLM: its metrics, their spellings, its settings, and the rules of a diagnosis.

pub mod catalogue;
pub mod diagnosis;
pub mod requests;
pub mod roles;
pub mod settings;
pub mod spelling;
