//! Clients for S3 and GCS, with credentials from the settings, the environment or the machine's identity.

use std::sync::Arc;
use std::time::Duration;

use finelog_model::error::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::access::{Redactor, parse_address};
use super::{Access, Allowed, http};

/// In an endpoint, for services that want the bucket in the host's name.
const BUCKET_PLACEHOLDER: &str = "{bucket}";

pub struct Client {
    pub store: Arc<dyn ObjectStore>,
    /// The endpoint and the credentials, as a text that differs whenever they do. It holds secrets.
    pub login: String,
    pub redactor: Redactor,
}

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// Someone is waiting at a dashboard, and the default goes on for three minutes.
fn retries() -> RetryConfig {
    RetryConfig { backoff: BackoffConfig::default(), max_retries: 3, retry_timeout: Duration::from_secs(8) }
}

struct Endpoint {
    address: String,
    /// Whoever can edit a data source could otherwise have the machine's own token sent to them.
    may_see_identity: bool,
}

impl Endpoint {
    fn new(address: &str, allowed: &Allowed) -> Result<Self> {
        let url = parse_address("endpoint", address)?;
        allowed.check_host(&url)?;
        Ok(Self { address: url.as_str().trim_end_matches('/').to_owned(), may_see_identity: allowed.names_host(&url) })
    }
}

pub fn s3(bucket: &str, access: &Access, allowed: &Allowed) -> Result<Client> {
    use AmazonS3ConfigKey as Key;
    let mut builder = match (&access.access_key_id, &access.secret_access_key) {
        (None, None) => AmazonS3Builder::from_env(),
        (Some(id), Some(secret)) => {
            // The environment's session token belongs to the environment's keys.
            let environment = AmazonS3Builder::from_env();
            let places = [Key::Region, Key::Endpoint, Key::S3Endpoint, Key::VirtualHostedStyleRequest].into_iter();
            let inherited = places.filter_map(|key| Some((key, environment.get_config_value(&key)?)));
            let own = inherited.chain(access.session_token.clone().map(|token| (Key::Token, token)));
            let builder = own.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
            builder.with_access_key_id(id).with_secret_access_key(secret)
        }
        _ => return Err(Error::invalid("set both accessKeyId and secretAccessKey, or neither")),
    };
    if let Some(region) = &access.region {
        builder = builder.with_region(region);
    }
    if let Some(given) = &access.endpoint {
        let endpoint = Endpoint::new(&given.replace(BUCKET_PLACEHOLDER, bucket), allowed)?;
        builder = builder
            .with_config(Key::S3Endpoint, endpoint.address)
            .with_virtual_hosted_style_request(given.contains(BUCKET_PLACEHOLDER));
        if access.access_key_id.is_none() && !endpoint.may_see_identity {
            builder = builder.with_skip_signature(true);
        }
    }
    let value = |key| builder.get_config_value(&key);
    // These become parts of a host's name and of headers, where the client panics at other characters.
    if !value(Key::Region)
        .unwrap_or_default()
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    {
        return Err(Error::invalid("the region is not a region's name: write it like us-east-1"));
    }
    let secrets = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token].map(value);
    if secrets.iter().flatten().any(|secret| secret.chars().any(char::is_control)) {
        return Err(Error::invalid("the S3 keys or the session token hold a line break: paste them again"));
    }
    let address = value(Key::S3Endpoint).or_else(|| value(Key::Endpoint));
    let address = address.map(|address| parse_address("endpoint", &address)).transpose()?;
    let uses_tls = value(Key::AccessKeyId).is_none() || address.is_none_or(|address| address.scheme() == "https");
    let others = [Key::S3Endpoint, Key::Endpoint, Key::Region, Key::SkipSignature, Key::RoleArn].map(value);
    let (login, redactor) = (format!("{secrets:?} {others:?}"), Redactor::new(secrets));
    let store = builder
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(Connector(http::client(access.trusted_certificates.as_deref(), uses_tls)?))
        .build()
        .map_err(|error| Error::invalid(format!("cannot use S3: {}", redactor.quote(&error.to_string()))))?;
    Ok(Client { store: Arc::new(store), login, redactor })
}

pub fn gcs(bucket: &str, access: &Access, allowed: &Allowed) -> Result<Client> {
    // A parser's own message could quote the key.
    let bad_key = || Error::invalid("serviceAccountKey is not a service account's key: paste its whole JSON file");
    let (mut builder, mut address) = (GoogleCloudStorageBuilder::from_env(), access.endpoint.clone());
    if let Some(key) = &access.service_account_key {
        let fields: serde_json::Value = serde_json::from_str(key).map_err(|_| bad_key())?;
        // The client takes an endpoint from the key too.
        address = address.or_else(|| Some(fields.get("gcs_base_url")?.as_str()?.to_owned()));
        builder = GoogleCloudStorageBuilder::new().with_service_account_key(key);
    }
    if let Some(address) = address {
        let endpoint = Endpoint::new(&address, allowed)?;
        builder = builder.with_base_url(&endpoint.address);
        if access.service_account_key.is_none() && !endpoint.may_see_identity {
            let nobody = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
            builder = builder.with_credentials(Arc::new(nobody)).with_skip_signature(true);
        }
    }
    use GoogleConfigKey as Key;
    let keys =
        [Key::BaseUrl, Key::ServiceAccountKey, Key::ServiceAccount, Key::ApplicationCredentials, Key::SkipSignature];
    let login = format!("{:?}", keys.map(|key| builder.get_config_value(&key)));
    let store = builder
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(Connector(http::client(access.trusted_certificates.as_deref(), true)?))
        .build()
        .map_err(|_| match access.service_account_key {
            Some(_) => bad_key(),
            None => Error::invalid(
                "the Google credentials of the environment cannot be read: check GOOGLE_APPLICATION_CREDENTIALS, or set serviceAccountKey",
            ),
        })?;
    Ok(Client { store: Arc::new(store), login, redactor: Redactor::new([]) })
}
