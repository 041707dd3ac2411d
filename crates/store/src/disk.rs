//! A folder on disk.
//!
//! Any call to a file system can hang, as on a stalled network mount, so each is made on a thread of its own. Only
//! what a local file system has in memory is read in place.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind as IoKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use finelog_model::error::{Error, Result};
use finelog_model::sync::lock;
use tokio::sync::Semaphore;

use super::disk_listing::{Lister, explain, read_entries, version};
use super::location::{Contents, Entries, File, Folder, TableFolder};
use super::relisting::Listed;
use super::resident;

/// The threads that one source may have waiting, so that a stalled mount cannot take those of the other sources.
const MAX_CALLS: usize = 64;

#[derive(Debug)]
pub struct Disk {
    root: PathBuf,
    calls: Arc<Semaphore>,
    /// Whether each folder that has been listed is on a local file system. `None` before the first.
    is_all_local: Mutex<Option<bool>>,
    /// The last listing of each table's folder.
    tables: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Listed>>>>>,
    /// When a file was last found to be there, but not as it had been listed.
    doubted: Arc<Mutex<Option<Instant>>>,
}

impl Disk {
    pub fn new(path: &str) -> Result<Self> {
        let root = std::path::absolute(path).map_err(|error| Error::invalid(format!("source `{path}`: {error}")))?;
        let (is_all_local, tables, doubted) = Default::default();
        Ok(Self { root, calls: Arc::new(Semaphore::new(MAX_CALLS)), is_all_local, tables, doubted })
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

    /// Whether the folder that holds the root has all of `paths`.
    pub async fn has_beside(&self, paths: Vec<String>) -> Result<bool> {
        let parent = self.root.join("..");
        self.blocking(move || Ok(paths.iter().all(|path| parent.join(path).exists()))).await
    }

    /// Lists the folder with `list`, and notes what kind of file system it is on.
    async fn listing<T: Send + 'static>(
        &self,
        folder: &str,
        list: impl FnOnce(&Path, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (on_disk, folder) = (self.on_disk(folder), folder.to_owned());
        let (listed, is_local) =
            self.blocking(move || Ok((list(&on_disk, &folder)?, resident::suits(&on_disk)))).await?;
        *lock(&self.is_all_local).get_or_insert(true) &= is_local;
        Ok(listed)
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
    async fn entries(&self, folder: &str, is_enough: for<'a> fn(&'a str) -> bool) -> Result<Option<Entries>> {
        let folder = self.on_disk(folder);
        self.blocking(move || match read_entries(&folder, is_enough) {
            Err(error) if matches!(error.kind(), IoKind::NotFound | IoKind::NotADirectory) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| explain(&folder, &error)),
        })
        .await
    }

    async fn as_file(&self) -> Result<Option<File>> {
        let root = self.root.clone();
        let describe = |found: fs::Metadata| version("", &found);
        self.blocking(move || Ok(fs::metadata(root).ok().filter(fs::Metadata::is_file).map(describe))).await
    }

    async fn contents(&self, folder: &str, keep: for<'a> fn(&'a str) -> bool) -> Result<Contents> {
        self.listing(folder, move |on_disk, folder| Ok(Lister { on_disk, folder, keep, recall: &|_| None }.list()?.0))
            .await
    }

    async fn table_folder(&self, folder: &str) -> Result<Arc<TableFolder>> {
        let last = Arc::clone(lock(&self.tables).entry(folder.to_owned()).or_default());
        let (mut last, doubted) = (last.lock_owned().await, *lock(&self.doubted));
        let list = move |on_disk: &Path, folder: &str| {
            let listed = Listed::after(last.take(), on_disk, folder, doubted)?;
            Ok(Arc::clone(&last.insert(listed).found))
        };
        self.listing(folder, list).await
    }

    async fn can_read(&self, file: &File) -> bool {
        let path = self.on_disk(&file.path);
        self.blocking(move || Ok(fs::File::open(path).is_ok())).await.unwrap_or(false)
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
        let path = self.on_disk(&file.path);
        // Memory that a thread allocates stays with it, so the threads that wait for files allocate none.
        let mut pieces: Vec<Piece> =
            ranges.iter().map(|range| (range.start, vec![0; (range.end - range.start) as usize])).collect();
        let is_local = *lock(&self.is_all_local) == Some(true);
        if !is_local || fill(resident::open(&path), resident::read_exact_at, &path, file, &mut pieces).is_err() {
            let (file, doubted) = (file.clone(), Arc::clone(&self.doubted));
            let read = move || {
                let outcome = fill(fs::File::open(&path), FileExt::read_exact_at, &path, &file, &mut pieces);
                if outcome.is_err() && path.exists() {
                    *lock(&doubted) = Some(Instant::now());
                }
                outcome.map(|()| pieces)
            };
            pieces = self.blocking(read).await?;
        }
        Ok(pieces.into_iter().map(|(_, bytes)| bytes.into()).collect())
    }
}

/// An offset in a file, and the bytes from there on.
type Piece = (u64, Vec<u8>);

fn fill(
    opened: io::Result<fs::File>,
    read: fn(&fs::File, &mut [u8], u64) -> io::Result<()>,
    path: &Path,
    file: &File,
    pieces: &mut [Piece],
) -> Result<()> {
    let failed = |error: io::Error| explain(path, &error);
    let opened = opened.map_err(failed)?;
    let now = opened.metadata().map_err(failed)?;
    let is_rewritten = file.modified.is_some() && now.modified().ok() != file.modified;
    file.check_unchanged(path.display(), now.len(), is_rewritten)?;
    pieces.iter_mut().try_for_each(|(offset, bytes)| read(&opened, bytes, *offset).map_err(failed))
}

#[cfg(test)]
mod tests {
    use finelog_model::error::ErrorKind;

    use super::*;

    /// The first read is made before any listing, and so on another thread. A link is never read in place either.
    #[tokio::test]
    async fn a_file_and_a_link_read_alike_until_they_are_replaced() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("file"), "0123456789").unwrap();
        std::os::unix::fs::symlink("file", root.path().join("link")).unwrap();
        let open = || Disk::new(root.path().to_str().unwrap()).unwrap();
        let (listed, unlisted) = (open(), open());
        let files = listed.contents("", |_| true).await.unwrap().files;
        assert_eq!(files.len(), 2);
        for (disk, file) in itertools::iproduct!([&unlisted, &listed], &files) {
            assert_eq!(disk.read_ranges(file, vec![7..10, 1..3]).await.unwrap(), ["789", "12"]);
        }

        fs::write(root.path().join("file"), "a longer file than before").unwrap();
        for (disk, file) in itertools::iproduct!([&unlisted, &listed], &files) {
            assert_eq!(disk.read_ranges(file, vec![7..10, 1..3]).await.unwrap_err().kind(), ErrorKind::Vanished);
        }
    }
}
