//! The HTTP client for buckets and servers, and plain words for its failures.

use std::time::Duration;

use finelog_model::error::{Error, Result};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// Twice the time that a Finelog server gives a query.
const READ_PATIENCE: Duration = Duration::from_secs(20);

/// It follows no redirect: one could take a token, or a request, to a host that nobody chose.
///
/// Loading the system's certificates takes longer than a query, so it is done only if `uses_tls`.
pub fn client(trusted_certificates: Option<&str>, uses_tls: bool) -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("gpx_finelog/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_PATIENCE)
        .read_timeout(READ_PATIENCE)
        // Parallel reads are faster over connections of their own, and a range must arrive as it is stored.
        .http1_only()
        .no_gzip()
        .tls_built_in_root_certs(uses_tls);
    build_trusting(builder, trusted_certificates)
}

/// The client, trusting these PEM certificates beside the system's.
pub fn build_trusting(
    mut builder: reqwest::ClientBuilder,
    trusted_certificates: Option<&str>,
) -> Result<reqwest::Client> {
    let refuse =
        || Error::invalid("tlsCaCert is not a certificate: paste its PEM text, from -----BEGIN CERTIFICATE-----");
    if let Some(pem) = trusted_certificates {
        let found = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        builder = found.ok_or_else(refuse)?.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
    }
    builder.build().map_err(|error| if trusted_certificates.is_some() { refuse() } else { Error::internal(error) })
}

/// What went wrong with the connection, if `error` comes from one. It completes "the server ...".
pub fn connection_fault(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    let causes = || std::iter::successors(Some(error), |cause| cause.source());
    let failure = causes().find_map(|cause| cause.downcast_ref::<reqwest::Error>())?;
    let root = causes().last()?.to_string();
    Some(if root.contains("certificate") {
        format!(
            "has a TLS certificate that is not trusted ({root}): check its name, or give its authority in tlsCaCert"
        )
    } else if failure.is_connect() {
        format!("cannot be reached ({root}): check the address, and that it is running")
    } else if failure.is_timeout() {
        format!("stalled: it sent nothing for {} s", READ_PATIENCE.as_secs())
    } else {
        format!("cut the connection before its reply was complete ({root})")
    })
}
