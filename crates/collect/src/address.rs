//! HTTP addresses and their failures, as messages show them.

use std::error::Error as _;
use std::time::Duration;

use finelog_model::error::{Error, Result};
use finelog_model::time::format_duration;
use url::Url;

pub fn parse_http(text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|cause| Error::invalid(format!("not an address ({cause})")))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        scheme => Err(Error::invalid(format!("{scheme}:// is not supported"))),
    }
}

/// The address without the parts that can hold a secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub fn client(timeout: Duration) -> reqwest::ClientBuilder {
    reqwest::Client::builder().timeout(timeout).user_agent(concat!("gpx_finelog/", env!("CARGO_PKG_VERSION")))
}

/// Turns a failed request into an error that gives its root cause, and leaves out the address.
pub fn failure(error: reqwest::Error, timeout: Duration) -> Error {
    if error.is_timeout() {
        return Error::source(format!("no answer within {}", format_duration(timeout.as_millis() as i64)));
    }
    let what = if error.is_connect() { "cannot connect" } else { "the request failed" };
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    Error::source(format!("{what}: {cause}"))
}
