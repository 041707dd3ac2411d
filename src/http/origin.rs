//! Tells whether a browser sent a request for another site's page.
//!
//! Any page can make its visitor's browser call 127.0.0.1, or a server to which the visitor has logged in.

use std::net::IpAddr;

use axum::http::Method;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use itertools::Itertools;

/// Whether the `Host` header is `localhost` or a loopback address. A page whose own name has been pointed at 127.0.0.1
/// sends that name. Any port will do, since a tunnel can change it.
pub fn names_loopback(request: &Parts) -> bool {
    let Some(host) = host(request) else { return false };
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    let address = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
    name.eq_ignore_ascii_case("localhost") || address.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn is_foreign(request: &Parts) -> bool {
    let from_other_site =
        request.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    (from_other_site && !follows_a_link(request)) || has_other_origin(request)
}

/// A link from a chat or a wiki may open one of the viewer's pages, which the linking page cannot read.
fn follows_a_link(request: &Parts) -> bool {
    let has = |name, wanted| request.headers.get(name).is_some_and(|value| value == wanted);
    request.method == Method::GET
        && has("sec-fetch-mode", "navigate")
        && has("sec-fetch-dest", "document")
        && !request.uri.path().starts_with("/api/")
}

fn has_other_origin(request: &Parts) -> bool {
    let Some(origin) = request.headers.get(ORIGIN) else { return false };
    // A proxy such as Perses's passes on the origin of its own pages, with our address as the host. A foreign page
    // cannot add this header: its browser would first ask with OPTIONS, which is refused.
    if request.headers.contains_key("x-forwarded-for") {
        return false;
    }
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !origin.zip(host(request)).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}

fn host(request: &Parts) -> Option<&str> {
    request.headers.get_all(HOST).iter().exactly_one().ok()?.to_str().ok()
}
