//! A folder on disk.
//!
//! Any call to a file system can hang, as on a stalled network mount, so each is made on a thread of its own.

use std::fs;
use std::io::{self, ErrorKind as IoKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use finelog_model::error::{Error, ErrorKind, Result};
use tokio::sync::Semaphore;

use super::location::{Entries, File, Folder, join};

/// How far a file system's times may lag behind ours.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// The threads that one source may have waiting, so that a stalled mount cannot take those of the other sources.
const MAX_CALLS: usize = 64;

#[derive(Debug)]
pub struct Disk {
    root: PathBuf,
    calls: Arc<Semaphore>,
}

impl Disk {
    pub fn new(path: &str) -> Result<Self> {
        let root = std::path::absolute(path).map_err(|error| Error::invalid(format!("source `{path}`: {error}")))?;
        Ok(Self { root, calls: Arc::new(Semaphore::new(MAX_CALLS)) })
    }

    pub fn on_disk(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.root.clone() } else { self.root.join(path) }
    }

    /// The root without links or `..`. It blocks.
    pub fn real_root(&self) -> Option<PathBuf> {
        resolve(&self.root)
    }

    /// The names of the folders that lead to the real root, itself last.
    pub async fn ancestry(&self) -> Result<Vec<String>> {
        let root = self.root.clone();
        let real = self.blocking(move || Ok(resolve(&root).unwrap_or(root))).await?;
        Ok(real.iter().map(|part| part.to_string_lossy().into_owned()).collect())
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let call = Arc::clone(&self.calls).acquire_owned().await.map_err(Error::internal)?;
        let work = move || {
            // The call counts until it returns, even if its query has given up.
            let _call = call;
            work()
        };
        tokio::task::spawn_blocking(work).await?
    }
}

/// `path` without links or `..`. Its last parts need not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let (existing, real) = path.ancestors().find_map(|path| Some((path, fs::canonicalize(path).ok()?)))?;
    let rest = path.strip_prefix(existing).ok()?;
    rest.components().all(|part| matches!(part, Component::Normal(_))).then(|| real.join(rest))
}

#[async_trait]
impl Folder for Disk {
    async fn entries(&self, folder: &str) -> Result<Option<Entries>> {
        let folder = self.on_disk(folder);
        self.blocking(move || match read_entries(&folder) {
            Err(error) if error.kind() == IoKind::NotFound => Ok(None),
            Err(error) if error.kind() == IoKind::NotADirectory => {
                Err(Error::source(format!("{} is not a directory: use the folder that holds it", folder.display())))
            }
            outcome => outcome.map(Some).map_err(|error| explain(&folder, &error)),
        })
        .await
    }

    async fn files(&self, folder: &str, keep: for<'a> fn(&'a str) -> bool) -> Result<Vec<File>> {
        let (on_disk, folder, began) = (self.on_disk(folder), folder.to_owned(), SystemTime::now());
        self.blocking(move || {
            let list = || list_files(&on_disk, &folder, keep);
            let mut files = list()?;
            // One pass over a folder that is changing can miss both a compaction's output and its inputs. Two cannot.
            let changed = fs::metadata(&on_disk).and_then(|folder| folder.modified()).ok();
            if changed.and_then(|changed| began.duration_since(changed).ok()).is_none_or(|quiet| quiet < CLOCK_SLACK) {
                files.splice(..0, list()?);
            }
            files.sort_by(|a, b| a.path.cmp(&b.path));
            files.dedup_by(|a, b| a.path == b.path);
            Ok(files)
        })
        .await
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        let path = self.on_disk(path);
        self.blocking(move || match fs::read(&path) {
            Err(error) if error.kind() == IoKind::NotFound => Ok(None),
            outcome => outcome.map(|bytes| Some(bytes.into())).map_err(|error| explain(&path, &error)),
        })
        .await
    }

    async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let (path, file) = (self.on_disk(&file.path), file.clone());
        self.blocking(move || read_pieces(&path, &file, &ranges)).await
    }
}

fn read_pieces(path: &Path, file: &File, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let failed = |error: io::Error| explain(path, &error);
    let opened = fs::File::open(path).map_err(failed)?;
    let now = opened.metadata().map_err(failed)?;
    let is_rewritten = file.modified.is_some() && now.modified().ok() != file.modified;
    file.check_unchanged(path.display(), now.len(), is_rewritten)?;
    let piece = |range: &Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        opened.read_exact_at(&mut bytes, range.start).map_err(failed)?;
        Ok(Bytes::from(bytes))
    };
    ranges.iter().map(piece).collect()
}

fn list_files(on_disk: &Path, folder: &str, keep: fn(&str) -> bool) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(on_disk).map_err(|error| explain(on_disk, &error))? {
        let entry = entry.map_err(|error| explain(on_disk, &error))?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if keep(&name) {
            let metadata =
                entry.metadata().and_then(|own| if own.is_symlink() { fs::metadata(entry.path()) } else { Ok(own) });
            let metadata = metadata.map_err(|error| explain(&entry.path(), &error))?;
            let (path, size, modified) = (join(folder, &name).into(), metadata.len(), metadata.modified().ok());
            files.extend((!metadata.is_dir()).then_some(File { path, size, modified, tag: None }));
        }
    }
    Ok(files)
}

fn read_entries(folder: &Path) -> io::Result<Entries> {
    let mut entries = Entries::default();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        let names = if is_folder { &mut entries.folders } else { &mut entries.files };
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    entries.files.sort_unstable();
    entries.folders.sort_unstable();
    Ok(entries)
}

fn explain(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        IoKind::NotFound => Error::new(ErrorKind::Vanished, format!("{} is missing", path.display())),
        _ => Error::source(format!("cannot read {}: {error}", path.display())),
    }
}
