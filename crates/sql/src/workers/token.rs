//! The secret that coordinators and workers share.

use finelog_model::error::{Error, Result};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic_workers::codegen::http::HeaderValue;

#[derive(Clone)]
pub struct Token(HeaderValue);

impl Token {
    /// A token that comes from a file often ends in a newline, so space around it is ignored.
    pub fn new(text: Option<&str>) -> Result<Self> {
        let text = text.map(str::trim).filter(|text| !text.is_empty()).ok_or_else(|| {
            Error::invalid(
                "workers need a shared token: set FINELOG_WORKER_TOKEN for each worker and command, and workerToken in Grafana",
            )
        })?;
        let mut header = HeaderValue::try_from(format!("Bearer {text}"))
            .map_err(|_| Error::invalid("the workers' token holds a line break or another control character"))?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub fn authorization(&self) -> HeaderValue {
        self.0.clone()
    }

    /// Digests have one length, so the time taken tells nothing of the token's.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        Sha256::digest(self.0.as_bytes())[..].ct_eq(&Sha256::digest(authorization)[..]).into()
    }
}
