//! The secret that clients must show.

use base64::prelude::{BASE64_STANDARD, Engine};
use finelog_model::error::{Error, Result};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::TOKEN_VARIABLE;

/// The token's digest. Digests have one length, so the time of a comparison tells nothing of the token's.
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> Result<Self> {
        if text.contains(char::is_control) {
            return Err(Error::invalid(format!("{TOKEN_VARIABLE} holds a line break or another control character")));
        }
        Ok(Self(Sha256::digest(text).into()))
    }

    /// Whether an `Authorization` header has the token, as a bearer's or as the password of any user.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        offered_secret(authorization).is_some_and(|secret| Sha256::digest(secret)[..].ct_eq(&self.0).into())
    }
}

fn offered_secret(authorization: &[u8]) -> Option<Vec<u8>> {
    let mut words = authorization.splitn(2, |byte| *byte == b' ');
    let (scheme, credentials) = (words.next()?, words.next()?.trim_ascii());
    match scheme.to_ascii_lowercase().as_slice() {
        b"bearer" => Some(credentials.to_vec()),
        b"basic" => BASE64_STANDARD.decode(credentials).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}
