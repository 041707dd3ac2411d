//! Reads and shows a worker's address.

use finelog_model::error::{Error, Result};
use url::Url;

/// `host:port`, or a URL that has nothing after the port.
pub fn parse_address(text: &str) -> Result<Url> {
    let has_scheme = text.contains("://");
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = Url::parse(&if has_scheme { text.to_owned() } else { format!("http://{text}") }).ok();
    let is_bare = |url: &Url| matches!(url.scheme(), "http" | "https") && url.as_str() == format!("{}/", show(url));
    url.filter(|url| (has_scheme || has_port) && is_bare(url)).ok_or_else(|| {
        let may_hold_secret = text.contains(['@', '?', '#']);
        let shown = if may_hold_secret { "a URL with @, ? or #".into() } else { format!("`{text}`") };
        Error::invalid(format!("{shown} is not a worker's address: write host:port, or https://host:port for TLS"))
    })
}

/// An address as messages show it.
pub fn show(address: &Url) -> String {
    address.origin().ascii_serialization()
}
