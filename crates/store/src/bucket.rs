//! A folder in an S3 or GCS bucket.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use finelog_model::error::{Error, ErrorKind, Result};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::access::Redactor;
use super::file_names::is_parquet;
use super::location::{Contents, Entries, File, Folder, TableFolder, join};
use super::{Access, Allowed, cloud, http};

/// Reading through a gap of this size is quicker than another request.
const COALESCE_BYTES: u64 = 256 << 10;

pub struct Bucket {
    /// `s3://name` or `gs://name`.
    pub url: String,
    pub prefix: Path,
    pub client: Arc<dyn ObjectStore>,
    /// The endpoint and the credentials.
    pub login: String,
    redactor: Redactor,
}

/// The client's own `Debug` shows its configuration.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.show(""))
    }
}

impl Bucket {
    /// `address` is what follows `s3://` or `gs://`.
    pub fn open(scheme: &str, address: &str, access: &Access, allowed: &Allowed) -> Result<Self> {
        let (name, prefix) = address.split_once('/').unwrap_or((address, ""));
        let refuse =
            || Error::invalid(format!("the source is not a bucket's address: write it like {scheme}://bucket/folder"));
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
        if !is_name {
            return Err(refuse());
        }
        let root = format!("{scheme}://{name}");
        allowed.check_bucket(&root)?;
        let prefix = Path::parse(prefix).map_err(|_| refuse())?;
        let client =
            if scheme == "s3" { cloud::s3(name, access, allowed)? } else { cloud::gcs(name, access, allowed)? };
        Ok(Self { url: root, prefix, client: client.store, login: client.login, redactor: client.redactor })
    }

    pub fn show(&self, path: &str) -> String {
        format!("{}/{}", self.url, join(self.prefix.as_ref(), path)).trim_end_matches('/').to_owned()
    }

    pub fn key(&self, path: &str) -> Result<Path> {
        Path::parse(join(self.prefix.as_ref(), path))
            .map_err(|error| Error::source(format!("{} cannot name an object: {error}", self.show(path))))
    }

    async fn list(&self, folder: &str) -> Result<ListResult> {
        let key = self.key(folder)?;
        let mut listed =
            self.client.list_with_delimiter(Some(&key)).await.map_err(|error| self.explain(folder, &error))?;
        // Consoles mark a folder with an empty object of its name.
        listed.objects.retain(|object| object.location != key);
        Ok(listed)
    }

    async fn read_range(&self, file: &File, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let (key, failed) = (self.key(&file.path)?, |error| self.explain(&file.path, &error));
        let options = GetOptions { range: Some(range.clone().into()), ..GetOptions::default() };
        let reply = match self.client.get_opts(&key, options).await {
            Ok(reply) => reply,
            Err(error) => {
                // The range is refused if the object has become shorter than its start.
                if http::connection_fault(&error).is_none()
                    && let Ok(now) = self.client.head(&key).await
                {
                    self.check_unchanged(file, &now)?;
                }
                return Err(failed(error));
            }
        };
        self.check_unchanged(file, &reply.meta)?;
        let bytes = reply.bytes().await.map_err(failed)?;
        if bytes.len() as u64 != range.end - range.start {
            return Err(Error::source(format!("cannot read {}: the reply was cut short", self.show(&file.path))));
        }
        Ok(bytes)
    }

    /// Some services write an ETag differently in a listing, so the time must differ too.
    fn check_unchanged(&self, file: &File, now: &ObjectMeta) -> Result<()> {
        let same_tag = file
            .tag
            .as_deref()
            .zip(now.e_tag.as_deref())
            .is_some_and(|(a, b)| a.trim_matches('"') == b.trim_matches('"'));
        let is_later = |listed| now.last_modified.timestamp() > DateTime::<Utc>::from(listed).timestamp();
        file.check_unchanged(self.show(&file.path), now.size, !same_tag && file.modified.is_some_and(is_later))
    }

    fn explain(&self, path: &str, error: &object_store::Error) -> Error {
        let (shown, text) = (self.show(path), error.to_string());
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        // The rest of a refusal quotes the request, with its session token.
        let said = match element("Code") {
            Some(code) => [code].into_iter().chain(element("Message")).join(": "),
            None => text.rsplit_once("status code: ").map_or(&*text, |(_, status)| status).to_owned(),
        };
        let said = self.redactor.quote(said.trim_end_matches([' ', ':']));
        let has_status = |status: &str| text.contains(&format!("status code: {status}"));
        let is_identity =
            ["/latest/api/token", "/computeMetadata/", "token request"].iter().any(|sign| text.contains(sign));
        let cause = match http::connection_fault(error) {
            fault if is_identity => format!(
                "there are no credentials in the settings, and the machine's identity service {}",
                fault.unwrap_or_else(|| format!("gave none ({said})"))
            ),
            Some(fault) => format!("the bucket's server {fault}"),
            None if element("Code") == Some("NoSuchBucket") => "the bucket does not exist".into(),
            None if matches!(error, object_store::Error::NotFound { .. }) => {
                return Error::new(ErrorKind::Vanished, format!("{shown} is missing"));
            }
            None if has_status("401") || has_status("403") => {
                format!("access was refused ({said}): check the credentials, and that they may list and read it")
            }
            None if has_status("30") || text.contains("redirect") => {
                "the bucket's server redirects the request: check the region and the endpoint".into()
            }
            None => said,
        };
        Error::source(format!("cannot read {shown}: {cause}"))
    }
}

fn describe(path: &str, object: &ObjectMeta) -> File {
    let (modified, tag) = (Some(object.last_modified.into()), object.e_tag.as_deref().map(Arc::from));
    File { path: path.into(), size: object.size, modified, tag }
}

#[async_trait]
impl Folder for Bucket {
    async fn entries(&self, folder: &str, _is_enough: for<'a> fn(&'a str) -> bool) -> Result<Option<Entries>> {
        let listed = self.list(folder).await?;
        let name = |key: &Path| key.filename().map(String::from);
        let entries = Entries {
            files: listed.objects.iter().filter_map(|object| name(&object.location)).sorted().collect(),
            folders: listed.common_prefixes.iter().filter_map(name).sorted().collect(),
        };
        Ok(Some(entries).filter(|entries| *entries != Entries::default()))
    }

    /// Pages come in the order of names, a compaction's inputs before its output, so one pass cannot miss both.
    async fn contents(&self, folder: &str, keep: for<'a> fn(&'a str) -> bool) -> Result<Contents> {
        let listed = self.list(folder).await?;
        let file = |object: &ObjectMeta| {
            Some(describe(&join(folder, object.location.filename().filter(|name| keep(name))?), object))
        };
        Ok(Contents {
            files: listed.objects.iter().filter_map(file).sorted_by(|a, b| a.path.cmp(&b.path)).collect(),
            folders: listed.common_prefixes.iter().filter_map(|key| key.filename().map(String::from)).collect(),
        })
    }

    async fn table_folder(&self, folder: &str) -> Result<Arc<TableFolder>> {
        Ok(Arc::new(self.contents(folder, is_parquet).await?.into()))
    }

    /// It asks for one byte, since S3 gives an object's headers even to those who may not decrypt it.
    async fn can_read(&self, file: &File) -> bool {
        let Ok(key) = self.key(&file.path) else { return false };
        self.client.get_range(&key, 0..1).await.is_ok()
    }

    async fn as_file(&self) -> Result<Option<File>> {
        if self.prefix.as_ref().is_empty() {
            return Ok(None);
        }
        match self.client.head(&self.prefix).await {
            // An empty object only marks a folder.
            Ok(object) => Ok((object.size > 0).then(|| describe("", &object))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain("", &error)),
        }
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        match async { self.client.get(&key).await?.bytes().await }.await.map_err(|error| self.explain(path, &error)) {
            Err(error) if error.kind() == ErrorKind::Vanished => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        object_store::coalesce_ranges(&ranges, |range| self.read_range(file, range), COALESCE_BYTES).await
    }
}
