//! The flag and the variables with which a command reaches other machines.

use std::ffi::OsString;

use finelog_model::error::{Error, Result};
use finelog_store::Access;

#[derive(Debug, clap::Args)]
pub struct Trust {
    /// Also trust these PEM certificates, for a Finelog server, a bucket's endpoint or workers
    #[arg(long, value_name = "FILE", env = "FINELOG_TLS_CA_CERT")]
    tls_ca_cert: Option<OsString>,
}

impl Trust {
    /// Buckets read their own variables, such as `AWS_ACCESS_KEY_ID`.
    pub fn access(&self) -> Result<Access> {
        let read = |path: &OsString| {
            std::fs::read_to_string(path)
                .map_err(|error| Error::invalid(format!("--tls-ca-cert: cannot read {}: {error}", path.display())))
        };
        Ok(Access {
            trusted_certificates: self.tls_ca_cert.as_ref().filter(|path| !path.is_empty()).map(read).transpose()?,
            token: secret("FINELOG_TOKEN"),
            proxy_token: secret("FINELOG_PROXY_TOKEN"),
            ..Access::default()
        })
    }
}

pub fn secret(variable: &str) -> Option<String> {
    std::env::var(variable).ok().map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty())
}
