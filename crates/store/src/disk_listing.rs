//! Lists the files in a folder on disk. Every call here blocks.

use std::fs;
use std::io::{self, ErrorKind as IoKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use finelog_model::error::{Error, ErrorKind, Result};

use crate::location::{Contents, Entries, File, join};

/// How far a file system's times may lag behind ours.
pub const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// One listing of one folder.
pub struct Lister<'a> {
    pub on_disk: &'a Path,
    /// The same folder, as a path within the source.
    pub folder: &'a str,
    pub keep: fn(&str) -> bool,
    /// The file at a path, if it is known well enough not to be looked at.
    pub recall: &'a dyn Fn(&str) -> Option<File>,
}

impl Lister<'_> {
    /// The contents, and whether any of the files is a symbolic link.
    pub fn list(&self) -> Result<(Contents, bool)> {
        let began = SystemTime::now();
        let (mut contents, mut has_links) = self.pass()?;
        // One pass over a folder that is changing can miss both a compaction's output and its inputs. Two cannot.
        let changed = fs::metadata(self.on_disk).and_then(|folder| folder.modified()).ok();
        if changed.and_then(|changed| began.duration_since(changed).ok()).is_none_or(|quiet| quiet < CLOCK_SLACK) {
            let (later, later_has_links) = self.pass()?;
            has_links |= later_has_links;
            // Mostly nothing has changed in between, and then there is half as much to sort.
            if later.files != contents.files {
                contents.files.splice(..0, later.files);
            }
        }
        contents.files.sort_by(|a, b| a.path.cmp(&b.path));
        contents.files.dedup_by(|a, b| a.path == b.path);
        Ok((contents, has_links))
    }

    fn pass(&self) -> Result<(Contents, bool)> {
        let (mut contents, mut has_links) = (Contents::default(), false);
        for entry in fs::read_dir(self.on_disk).map_err(|error| explain(self.on_disk, &error))? {
            let entry = entry.map_err(|error| explain(self.on_disk, &error))?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if is_folder(&entry) {
                contents.folders.push(name.into_owned());
            } else if (self.keep)(&name) {
                let (path, is_link) = (join(self.folder, &name), entry.file_type().is_ok_and(|kind| kind.is_symlink()));
                has_links |= is_link;
                contents.files.push(match (self.recall)(&path) {
                    Some(known) => known,
                    None => {
                        let found = if is_link { fs::metadata(entry.path()) } else { entry.metadata() };
                        version(&path, &found.map_err(|error| explain(&entry.path(), &error))?)
                    }
                });
            }
        }
        Ok((contents, has_links))
    }
}

/// The tag is the time of the last change of any kind. It shows new permissions, and a copy that kept the old time.
pub fn version(path: &str, found: &fs::Metadata) -> File {
    let tag = format!("{:x}.{:x}", found.ctime(), found.ctime_nsec());
    File { path: path.into(), size: found.len(), modified: found.modified().ok(), tag: Some(tag.into()) }
}

/// The names in `folder`, as far as the first file that `is_enough` accepts.
pub fn read_entries(folder: &Path, is_enough: fn(&str) -> bool) -> io::Result<Entries> {
    let mut entries = Entries::default();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_folder(&entry) {
            entries.folders.push(name);
            continue;
        }
        let is_last = is_enough(&name);
        entries.files.push(name);
        if is_last {
            break;
        }
    }
    entries.files.sort_unstable();
    entries.folders.sort_unstable();
    Ok(entries)
}

fn is_folder(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()))
}

pub fn explain(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        IoKind::NotFound => Error::new(ErrorKind::Vanished, format!("{} is missing", path.display())),
        _ => Error::source(format!("cannot read {}: {error}", path.display())),
    }
}
