//! Where a store is, and the few things that a reader does with its files.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use finelog_model::error::{Error, ErrorKind, Result};

use super::bucket::Bucket;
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
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct File {
    pub path: Arc<str>,
    pub size: u64,
    /// Unknown for an object that a catalog names, which never changes.
    pub modified: Option<SystemTime>,
    /// The ETag in a bucket's listing.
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

/// What a directory and a bucket have in common. [`Location`] gives each method's contract.
#[async_trait]
pub(super) trait Folder: Send + Sync {
    async fn entries(&self, folder: &str) -> Result<Option<Entries>>;
    async fn contents(&self, folder: &str, keep: for<'a> fn(&'a str) -> bool) -> Result<Contents>;
    async fn as_file(&self) -> Result<Option<File>>;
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
        self.folder()?.entries(folder).await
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
        if ranges.iter().any(|range| range.start > range.end || range.end > file.size) {
            return Err(Error::source(format!("{} is corrupt: its footer points past its end", self.show(&file.path))));
        }
        self.folder()?.read_ranges(file, ranges).await
    }
}
