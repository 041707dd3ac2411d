//! What Grafana asks of a data source, and the frames that it gets back.
//!
//! The calls arrive in two ways: from Grafana's server by gRPC, in [`plugin`], and from the viewer's pages by HTTP.

mod frames;
mod plugin;
pub mod queries;
pub mod resources;

use finelog_model::error::{Error, ErrorKind};
pub use plugin::{launched_us, serve};
use serde_json::{Value, json};

/// The HTTP status that Grafana shows, and counts, for an error.
pub fn status(error: &Error) -> u16 {
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::TooLarge | ErrorKind::Crowded => 400,
        ErrorKind::Source | ErrorKind::Vanished => 502,
        ErrorKind::Timeout => 504,
        ErrorKind::Internal => 500,
    }
}

/// The status and the body of a call that failed as a whole.
pub fn failure(error: &Error) -> (u16, Value) {
    (status(error), json!({ "message": error.to_string() }))
}
