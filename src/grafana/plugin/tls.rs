//! go-plugin's automatic mutual TLS: each side trusts the one certificate that the other announced.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use finelog_model::error::{Error, Result};
use futures::{Stream, StreamExt};
use p521::ecdsa::signature::Verifier;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, PrivatePkcs8KeyDer, SignatureVerificationAlgorithm,
    UnixTime, alg_id,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[expect(deprecated, reason = "it lacks post-quantum key exchange, which adds nothing on a private Unix socket")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub struct MutualTls {
    acceptor: TlsAcceptor,
    certificate: CertificateDer<'static>,
}

impl MutualTls {
    pub fn new(host_pem: &str) -> Result<Self> {
        let host = CertificateDer::from_pem_slice(host_pem.as_bytes())
            .map_err(|error| Error::invalid(format!("PLUGIN_CLIENT_CERT is not a PEM certificate: {error}")))?;
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(Error::internal)?;
        let certificate = own.cert.der().clone();
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::internal)?
            .with_client_cert_verifier(Arc::new(OnlyHost(host)))
            .with_single_cert(
                vec![certificate.clone()],
                PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into(),
            )
            .map_err(Error::internal)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }

    /// Ours, as the handshake line carries it.
    pub fn certificate(&self) -> String {
        base64::engine::general_purpose::STANDARD_NO_PAD.encode(&self.certificate)
    }

    /// The connections whose peer proves to be the host.
    pub fn accept(
        self,
        connections: impl Stream<Item = io::Result<UnixStream>>,
    ) -> impl Stream<Item = io::Result<Connection>> {
        let secure = move |connection: io::Result<UnixStream>| {
            let acceptor = self.acceptor.clone();
            async move { tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(connection?)).await? }
        };
        connections.map(secure).buffer_unordered(16).filter_map(|outcome: io::Result<_>| async {
            outcome
                .inspect_err(|error| tracing::warn!(%error, "refused a connection"))
                .ok()
                .map(|stream| Ok(Connection(stream)))
        })
    }
}

#[derive(Debug)]
struct OnlyHost(CertificateDer<'static>);

impl OnlyHost {
    /// go-plugin's certificates use P-521, which ring lacks.
    fn algorithms() -> [WebPkiSupportedAlgorithms; 2] {
        let p521 =
            WebPkiSupportedAlgorithms { all: &[&P521], mapping: &[(SignatureScheme::ECDSA_NISTP521_SHA512, &[&P521])] };
        [p521, provider().signature_verification_algorithms]
    }
}

impl ClientCertVerifier for OnlyHost {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if *presented == self.0 {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let [p521, others] = Self::algorithms();
        let algorithms = if p521.supported_schemes().contains(&signed.scheme) { p521 } else { others };
        verify_tls13_signature(message, certificate, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        Self::algorithms().iter().flat_map(WebPkiSupportedAlgorithms::supported_schemes).collect()
    }
}

#[derive(Debug)]
struct P521;

impl SignatureVerificationAlgorithm for P521 {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let key = p521::ecdsa::VerifyingKey::from_sec1_bytes(public_key).map_err(|_| InvalidSignature)?;
        let signature = p521::ecdsa::Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify(message, &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_SHA512
    }
}

/// Lets tonic serve a TLS stream that it did not accept itself.
pub struct Connection(TlsStream<UnixStream>);

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
