//! A folder on disk.

use std::fs;
use std::io::{self, ErrorKind as IoKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

use super::location::{Entries, File, Folder, join};
use crate::error::{Error, ErrorKind, Result};

/// How far a file system's times may lag behind ours.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Disk {
    root: PathBuf,
}

impl Disk {
    pub fn new(path: &str) -> Result<Self> {
        let root = std::path::absolute(path).map_err(|error| Error::invalid(format!("source `{path}`: {error}")))?;
        Ok(Self { root })
    }

    pub fn on_disk(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.root.clone() } else { self.root.join(path) }
    }

    /// The root without links or `..`. Its last parts need not exist yet.
    pub fn real_root(&self) -> Option<PathBuf> {
        let (existing, real) = self.root.ancestors().find_map(|path| Some((path, fs::canonicalize(path).ok()?)))?;
        let rest = self.root.strip_prefix(existing).ok()?;
        rest.components().all(|part| matches!(part, Component::Normal(_))).then(|| real.join(rest))
    }
}

#[async_trait]
impl Folder for Disk {
    async fn entries(&self, folder: &str) -> Result<Option<Entries>> {
        let folder = self.on_disk(folder);
        blocking(move || match read_entries(&folder) {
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
        blocking(move || {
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
        blocking(move || match fs::read(&path) {
            Err(error) if error.kind() == IoKind::NotFound => Ok(None),
            outcome => outcome.map(|bytes| Some(bytes.into())).map_err(|error| explain(&path, &error)),
        })
        .await
    }

    async fn read_ranges(&self, file: &File, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let path = self.on_disk(&file.path);
        // Handing a read to another thread costs more than the read itself when its bytes are in memory.
        if let Ok(pieces) = read_pieces(&path, file, &ranges, read_without_waiting) {
            return Ok(pieces);
        }
        let file = file.clone();
        blocking(move || read_pieces(&path, &file, &ranges, FileExt::read_exact_at)).await
    }
}

fn read_pieces(
    path: &Path,
    file: &File,
    ranges: &[Range<u64>],
    read: fn(&fs::File, &mut [u8], u64) -> io::Result<()>,
) -> Result<Vec<Bytes>> {
    let failed = |error: io::Error| explain(path, &error);
    let opened = fs::File::open(path).map_err(failed)?;
    let now = opened.metadata().map_err(failed)?;
    let is_rewritten = file.modified.is_some() && now.modified().ok() != file.modified;
    file.check_unchanged(path.display(), now.len(), is_rewritten)?;
    let piece = |range: &Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        read(&opened, &mut bytes, range.start).map_err(failed)?;
        Ok(Bytes::from(bytes))
    };
    ranges.iter().map(piece).collect()
}

#[cfg(target_os = "linux")]
fn read_without_waiting(file: &fs::File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    let (length, flags) = (bytes.len(), rustix::io::ReadWriteFlags::NOWAIT);
    let read = rustix::io::preadv2(file, &mut [io::IoSliceMut::new(bytes)], offset, flags)?;
    if read == length { Ok(()) } else { Err(IoKind::WouldBlock.into()) }
}

#[cfg(not(target_os = "linux"))]
fn read_without_waiting(_file: &fs::File, _bytes: &mut [u8], _offset: u64) -> io::Result<()> {
    Err(IoKind::Unsupported.into())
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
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
