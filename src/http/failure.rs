//! A refused or failed request, in the form in which Prometheus reports one.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use finelog_model::error::{Error, ErrorKind};
use serde_json::json;

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_parameter(name: &str, cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format_args!("invalid parameter \"{name}\": {cause}"))
    }

    /// The `errorType` that Prometheus gives with this status.
    fn error_type(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "forbidden",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::UNPROCESSABLE_ENTITY => "execution",
            StatusCode::REQUEST_TIMEOUT | StatusCode::SERVICE_UNAVAILABLE => "timeout",
            StatusCode::INTERNAL_SERVER_ERROR => "internal",
            _ => "bad_data",
        }
    }
}

/// The failure of a query whose parameters were sound.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::TooLarge => StatusCode::UNPROCESSABLE_ENTITY,
            // A query is only refused as crowded once it has waited for memory until its time is up.
            ErrorKind::Timeout | ErrorKind::Crowded => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Source | ErrorKind::Vanished | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = json!({ "status": "error", "errorType": self.error_type(), "error": self.message });
        (self.status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}
