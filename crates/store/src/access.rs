//! How to reach a bucket or a server, and prove who is asking.

use finelog_model::error::{Error, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};

/// What is unset comes from the environment or the machine's identity. Not `Debug`: it holds secrets.
#[derive(Clone, Default)]
pub struct Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub trusted_certificates: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    pub session_token: Option<String>,
    pub service_account_key: Option<String>,
    pub token: Option<String>,
    pub proxy_token: Option<String>,
}

impl Access {
    /// The headers that a Finelog server and a proxy before it ask for, and what hides their tokens.
    pub fn login(&self) -> Result<(HeaderMap, Redactor)> {
        let bare = |token: &Option<String>| token.as_ref().map(|token| token.trim_start_matches("Bearer ").to_owned());
        let tokens = [bare(&self.token), bare(&self.proxy_token)];
        let mut headers = HeaderMap::new();
        for ((header, name), token) in
            [(AUTHORIZATION, "server's"), (PROXY_AUTHORIZATION, "proxy's")].into_iter().zip(&tokens)
        {
            let Some(token) = token else { continue };
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::invalid(format!("the {name} token holds a line break: paste it again")))?;
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        Ok((headers, Redactor::new(tokens)))
    }
}

/// Removes secrets from what another machine said, which may quote the request.
#[derive(Clone)]
pub struct Redactor(Vec<String>);

/// More of a reply than this is a page, not a message.
const MAX_QUOTED_CHARS: usize = 1000;

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Option<String>>) -> Self {
        Self(secrets.into_iter().flatten().filter(|secret| !secret.is_empty()).collect())
    }

    pub fn quote(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"));
        text.trim().chars().take(MAX_QUOTED_CHARS).collect()
    }
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// Reads the `http(s)://` address in a setting. An error does not repeat it, since it may hold a password.
pub fn parse_address(setting: &str, text: &str) -> Result<url::Url> {
    let refuse = |cause: &str| Error::invalid(format!("the {setting} is not a usable address: {cause}"));
    let url = url::Url::parse(text).map_err(|error| refuse(&format!("{error}; write it like https://host:port")))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err(refuse("it must begin with http:// or https://"));
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(refuse("it has a user name, a password, ? or #; credentials have settings of their own"));
    }
    Ok(url)
}
