//! TLS with the operator's certificate.

use std::sync::Arc;

use finelog_model::error::{Error, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// `chain` and `key` are in PEM.
pub fn acceptor(chain: &str, key: &str) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Error::invalid("--tls-cert: the file holds no PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| Error::invalid("--tls-key: the file holds no unencrypted PEM private key"))?;
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but it is the one provider in this program")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| Error::invalid(format!("cannot use the TLS certificate and key: {error}")))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
