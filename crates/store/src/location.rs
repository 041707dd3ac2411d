//! Where a store is, and the few things that a reader does with its files.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use finelog_model::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::directory::is_segment;
use super::disk::Disk;
use super::{Access, Allowed, ServerClient};

/// A bucket's latency is hidden by having many requests under way.
const BUCKET_CONCURRENCY: usize = 8;

/// Paths within a location are relative to it, with `/` between their parts.
#[derive(Debug, Clone)]
pub struct Location(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Disk(Arc<Disk>),
    Bucket(Arc<Bucket>),
    Server(Arc<ServerClient>),
}

/// One version of a file. A file that is re-encoded under its old name is a different `File`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct File {
    pub path: Arc<str>,
    pub size: u64,
    /// Unknown for an object that a catalog names, which never changes.
    pub modified: Option<SystemTime>,
    /// The ETag in a bucket's listing, or on disk the time of the file's last change of any kind.
    pub tag: Option<Arc<str>>,
}

/// The names in a folder, sorted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Entries {
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

/// Some of the files in a folder, and the names of all its folders.
#[derive(Debug, Default)]
pub struct Contents {
    /// Sorted by path.
    pub files: Vec<File>,
    pub folders: Vec<String>,
}

/// What a table's folder holds in the directory layout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableFolder {
    /// Sorted by path.
    pub segments: Arc<[File]>,
    /// The paths of its other Parquet files.
    pub others: Vec<String>,
    pub folders: Vec<String>,
}

impl From<Contents> for TableFolder {
    fn from(Contents { mut files, folders }: Contents) -> Self {
        let others = files.extract_if(.., |file| !is_segment(file.name())).map(|file| file.path.to_string()).collect();
        Self { segments: files.into(), others, folders }
    }
}

/// What a directory and a bucket have in common. [`Location`] gives each method's contract.
#[async_trait]
pub(super) trait Folder: Send + Sync {
    async fn entries(&self, folder: &str, is_enough: for<'a> fn(&'a str) -> bool) -> Result<Option<Entries>>;
    async fn contents(&self, folder: &str, keep: for<'a> fn(&'a str) -> bool) -> Result<Contents>;
    async fn table_folder(&self, folder: &str) -> Result<Arc<TableFolder>>;
    async fn as_file(&self) -> Result<Option<File>>;
    async fn can_read(&self, file: &File) -> bool;
    async fn read(&self, path: &str) -> Result<Option<Bytes>>;
    async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>>;
}

impl Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.show("").fmt(f)
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl File {
    /// Bytes that differ for any other file of the source, and for any other version of this one.
    pub fn version(&self) -> Vec<u8> {
        let since_epoch = |time: SystemTime| match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos().cast_signed(),
            Err(before) => -before.duration().as_nanos().cast_signed(),
        };
        let (path, tag) = (self.path.as_bytes(), self.tag.as_deref().unwrap_or_default().as_bytes());
        let numbers = [path.len() as u64, tag.len() as u64, self.size].map(u64::to_le_bytes);
        [numbers.as_flattened(), &self.modified.map_or(i128::MIN, since_epoch).to_le_bytes(), path, tag].concat()
    }

    /// The last part of the path.
    pub(super) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// An error unless the file that is there now, of `size` bytes, is this version.
    pub(super) fn check_unchanged(&self, shown: impl Display, size: u64, is_rewritten: bool) -> Result<()> {
        if is_rewritten || (size != self.size && self.modified.is_some()) {
            return Err(Error::new(ErrorKind::Vanished, format!("{shown} changed while it was read")));
        }
        if size != self.size {
            return Err(Error::source(format!(
                "{shown} is truncated or corrupt: it has {size} bytes, but its catalog says {}",
                self.size
            )));
        }
        Ok(())
    }
}

impl Location {
    /// `source` is a directory, a file, `s3://`, `gs://` or a server's address. Nothing is contacted yet.
    ///
    /// It blocks on the file system, to resolve links and to load credentials and certificates.
    pub fn open(source: &str, access: &Access, allowed: &Allowed) -> Result<Self> {
        let is_scheme = |(scheme, _): &(&str, &str)| scheme.chars().all(|letter| letter.is_ascii_alphanumeric());
        let (scheme, rest) = source.split_once("://").filter(is_scheme).unwrap_or(("file", source));
        Ok(Self(match scheme.to_ascii_lowercase().as_str() {
            "file" => {
                let disk = Disk::new(rest)?;
                allowed.check_directory(&disk)?;
                Kind::Disk(Arc::new(disk))
            }
            scheme @ ("s3" | "gs") => Kind::Bucket(Arc::new(Bucket::open(scheme, rest, access, allowed)?)),
            "http" | "https" => Kind::Server(Arc::new(ServerClient::open(source, access, allowed)?)),
            other => {
                return Err(Error::invalid(format!(
                    "{other}:// is not a kind of source: use a directory, s3://, gs:// or a Finelog server's http(s):// address"
                )));
            }
        }))
    }

    /// The server, where the store is behind one. It shows no files.
    pub fn server(&self) -> Option<&ServerClient> {
        match &self.0 {
            Kind::Server(server) => Some(server),
            _ => None,
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.0, Kind::Disk(_))
    }

    /// Whether this is `root`, or a folder inside it. It blocks on the file system, to resolve links.
    pub fn is_within(&self, root: &Self) -> bool {
        match (&self.0, &root.0) {
            (Kind::Disk(own), Kind::Disk(root)) => {
                own.real_root().zip(root.real_root()).is_some_and(|(own, root)| own.starts_with(root))
            }
            (Kind::Bucket(own), Kind::Bucket(root)) => own.url == root.url && own.prefix.prefix_matches(&root.prefix),
            _ => false,
        }
    }

    /// What tells this source, read with these credentials, from any other. It may hold secrets. A server has none.
    ///
    /// It blocks on the file system, to resolve links.
    pub(crate) fn identity(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Kind::Disk(disk) => Some(disk.real_root()?.into_os_string().into_encoded_bytes()),
            Kind::Bucket(bucket) => Some(format!("{} {}", bucket.show(""), bucket.login).into_bytes()),
            Kind::Server(_) => None,
        }
    }

    /// A path as messages show it.
    pub fn show(&self, path: &str) -> String {
        match &self.0 {
            Kind::Disk(disk) => disk.on_disk(path).display().to_string(),
            Kind::Bucket(bucket) => bucket.show(path),
            Kind::Server(server) => server.to_string(),
        }
    }

    /// The names of the folders that lead to this one, itself last.
    pub async fn ancestry(&self) -> Result<Vec<String>> {
        Ok(match &self.0 {
            Kind::Disk(disk) => disk.ancestry().await?,
            Kind::Bucket(bucket) => bucket.prefix.parts().map(|part| part.as_ref().to_owned()).collect(),
            Kind::Server(_) => Vec::new(),
        })
    }

    /// How many reads are worth having under way at once.
    pub fn concurrency(&self) -> usize {
        let busy_cores = finelog_model::limits::cores() + 1;
        if self.is_local() { busy_cores } else { busy_cores.max(BUCKET_CONCURRENCY) }
    }

    fn folder(&self) -> Result<&dyn Folder> {
        match &self.0 {
            Kind::Disk(disk) => Ok(&**disk),
            Kind::Bucket(bucket) => Ok(&**bucket),
            Kind::Server(_) => Err(self.no_files()),
        }
    }

    fn no_files(&self) -> Error {
        Error::invalid(format!("{self} is a Finelog server, whose files cannot be read: use its directory or bucket"))
    }

    /// `None` if there is no such folder.
    pub async fn entries(&self, folder: &str) -> Result<Option<Entries>> {
        self.folder()?.entries(folder, |_| false).await
    }

    /// Like [`Self::entries`], but if one of the names is a segment's, any others may be missing.
    pub async fn entries_until_segment(&self, folder: &str) -> Result<Option<Entries>> {
        self.folder()?.entries(folder, is_segment).await
    }

    /// The Parquet files in a table's folder, with the promise of [`Self::contents`].
    ///
    /// In a large folder on disk, a segment that was rewritten under its name may show a little late: see `relisting`.
    pub(crate) async fn table_folder(&self, folder: &str) -> Result<Arc<TableFolder>> {
        self.folder()?.table_folder(folder).await
    }

    /// Whether the file can be opened now. None of its bytes is fetched.
    pub(crate) async fn can_read(&self, file: &File) -> bool {
        let Ok(folder) = self.folder() else { return false };
        folder.can_read(file).await
    }

    /// The files in `folder` whose names `keep` accepts, and its folders.
    ///
    /// During a compaction the list has its inputs, or its output, or both. It never has neither.
    pub async fn contents(&self, folder: &str, keep: fn(&str) -> bool) -> Result<Contents> {
        self.folder()?.contents(folder, keep).await
    }

    /// The location itself, if it is a file. Its path is empty.
    pub async fn as_file(&self) -> Result<Option<File>> {
        self.folder()?.as_file().await
    }

    /// Whether the location is on disk, in a folder that has all of `paths`.
    pub async fn has_beside(&self, paths: Vec<String>) -> Result<bool> {
        match &self.0 {
            Kind::Disk(disk) => disk.has_beside(paths).await,
            Kind::Bucket(_) | Kind::Server(_) => Ok(false),
        }
    }

    /// A small file, whole. `None` if there is none.
    pub async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.folder()?.read(path).await
    }

    /// An error of the kind `Vanished` if this version of the file is gone.
    pub async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.check_ranges(file, &ranges)?;
        self.folder()?.read_ranges(file, ranges).await
    }

    pub(crate) fn check_ranges(&self, file: &File, ranges: &[Range<u64>]) -> Result<()> {
        if ranges.iter().any(|range| range.start > range.end || range.end > file.size) {
            return Err(Error::source(format!("{} is corrupt: its footer points past its end", self.show(&file.path))));
        }
        Ok(())
    }
}
