//! The flags with which a command serves TLS.

use std::path::{Path, PathBuf};

use finelog_model::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub struct Certificate {
    /// Serve TLS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Certificate {
    /// The chain and its key, if the flags were given.
    pub fn read(&self) -> Result<Option<(String, String)>> {
        let paths = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        paths.map(|(chain, key)| Ok((read_pem(chain)?, read_pem(key)?))).transpose()
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }
}

pub fn read_pem(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}
