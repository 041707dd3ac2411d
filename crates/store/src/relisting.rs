//! Lists a table's folder on disk again, at a cost that follows what has changed. Every call here blocks.
//!
//! A folder of few files is examined in full each time. One of many is watched where Linux can do that, and then only
//! the files that it reports are looked at. Elsewhere, as on a network mount, the names are read each time and only the
//! new files are looked at. Neither way relies on the folder's modification time to say that nothing has changed.

use std::fs;
use std::io::ErrorKind as IoKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use finelog_model::error::Result;

use crate::directory::is_segment;
use crate::disk_listing::{CLOCK_SLACK, Lister, version};
use crate::file_names::is_parquet;
use crate::location::{File, TableFolder, join};
use crate::watch::Watch;

/// Examining fewer files than this takes under a millisecond on a local disk.
const MANY_FILES: usize = 256;

/// How long a file that was rewritten under its name can go unnoticed, in a folder with a watch and in one without.
const TRUST_WITH_WATCH: Duration = Duration::from_secs(60);
const TRUST_WITHOUT_WATCH: Duration = Duration::from_secs(10);

/// A folder that changes this often while it is being caught up with is examined in full.
const MAX_ROUNDS: usize = 8;

/// The last listing of a folder.
#[derive(Debug)]
pub struct Listed {
    pub found: Arc<TableFolder>,
    began: SystemTime,
    /// When every file was last looked at.
    examined: Instant,
    watch: Option<Watch>,
}

impl Listed {
    /// Lists `folder`. `doubted` is when a read last found a file that was not as it had been listed.
    pub fn after(last: Option<Self>, on_disk: &Path, folder: &str, doubted: Option<Instant>) -> Result<Self> {
        let is_large = match &last {
            Some(last) => last.found.segments.len() >= MANY_FILES,
            None => fs::read_dir(on_disk).is_ok_and(|mut names| names.nth(MANY_FILES - 1).is_some()),
        };
        let is_trusted = |last: &Self| {
            let trust = if last.watch.is_some() { TRUST_WITH_WATCH } else { TRUST_WITHOUT_WATCH };
            is_large && last.examined.elapsed() < trust && doubted < Some(last.examined)
        };
        match last.filter(is_trusted) {
            Some(last) if last.watch.is_none() => last.with_new_names(on_disk, folder),
            last => match last.and_then(|last| last.with_changes(on_disk, folder)) {
                Some(listed) => Ok(listed),
                None => Self::examine(on_disk, folder, is_large),
            },
        }
    }

    fn examine(on_disk: &Path, folder: &str, is_large: bool) -> Result<Self> {
        // The watch starts first, so that it reports whatever the listing is too early for.
        let (began, examined) = (SystemTime::now(), Instant::now());
        let watch = if is_large { Watch::start(on_disk) } else { None };
        let (contents, has_links) = Lister { on_disk, folder, keep: is_parquet, recall: &|_| None }.list()?;
        Ok(Self { found: Arc::new(contents.into()), began, examined, watch: watch.filter(|_| !has_links) })
    }

    fn with_new_names(self, on_disk: &Path, folder: &str) -> Result<Self> {
        let (began, known) = (SystemTime::now(), &self.found.segments);
        // A file that was young when it was last seen may have been still growing.
        let is_settled = |file: &&File| {
            file.modified.and_then(|time| self.began.duration_since(time).ok()).is_some_and(|age| age > CLOCK_SLACK)
        };
        let recall = |path: &str| known.get(position(known, path).ok()?).filter(is_settled).cloned();
        let (contents, _) = Lister { on_disk, folder, keep: is_parquet, recall: &recall }.list()?;
        Ok(Self { found: Arc::new(contents.into()), began, ..self })
    }

    /// `None` if the watch does not tell all that has changed.
    fn with_changes(self, on_disk: &Path, folder: &str) -> Option<Self> {
        let (watch, mut changed) = (self.watch.as_ref()?, None::<Vec<File>>);
        // An input of a compaction may be found gone after its output was reported, so this ends only on a quiet round.
        for _ in 0..MAX_ROUNDS {
            let mut names = watch.changes()?;
            names.retain(|name| is_parquet(name));
            if names.is_empty() {
                let Some(segments) = changed else { return Some(self) };
                let found = TableFolder { segments: segments.into(), ..TableFolder::clone(&self.found) };
                return Some(Self { found: Arc::new(found), ..self });
            }
            let segments = changed.get_or_insert_with(|| self.found.segments.to_vec());
            for name in names {
                let path = join(folder, &name);
                let now = match fs::symlink_metadata(on_disk.join(&name)) {
                    _ if !is_segment(&name) => return None,
                    Ok(found) if found.is_file() => Some(version(&path, &found)),
                    Err(error) if error.kind() == IoKind::NotFound => None,
                    _ => return None,
                };
                let place = position(segments, &path).map_or_else(|gap| gap..gap, |old| old..old + 1);
                segments.splice(place, now);
            }
        }
        None
    }
}

fn position(files: &[File], path: &str) -> Result<usize, usize> {
    files.binary_search_by(|file| (*file.path).cmp(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(seq: usize) -> String {
        format!("seg_L0_{seq:04}.parquet")
    }

    /// Its files are a byte long and an hour old.
    fn large_folder(path: &Path) -> Listed {
        fs::create_dir_all(path).unwrap();
        for seq in 0..MANY_FILES + 10 {
            fs::write(path.join(name(seq)), "1").unwrap();
            let file = fs::File::open(path.join(name(seq))).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        }
        Listed::after(None, path, "", None).unwrap()
    }

    #[track_caller]
    fn assert_current(last: Listed, path: &Path) -> Listed {
        let listed = Listed::after(Some(last), path, "", None).unwrap();
        assert_eq!(listed.found, Listed::examine(path, "", false).unwrap().found);
        listed
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_watch_shows_every_change_at_once() {
        let root = tempfile::tempdir().unwrap();
        let path = &root.path().join("table");
        let first = large_folder(path);
        let (found, examined) = (Arc::clone(&first.found), first.examined);
        fs::write(path.join("seg_L0_9000.parquet.tmp"), "draft").unwrap();
        let mut listed = assert_current(first, path);
        assert!(Arc::ptr_eq(&listed.found, &found));

        fs::rename(path.join("seg_L0_9000.parquet.tmp"), path.join(name(9000))).unwrap();
        fs::write(path.join(name(3)), "rewritten in place").unwrap();
        fs::remove_file(path.join(name(4))).unwrap();
        listed = assert_current(listed, path);
        assert_eq!(listed.examined, examined);

        fs::write(path.join("export.parquet"), "").unwrap();
        listed = assert_current(listed, path);
        fs::create_dir(path.join("inner")).unwrap();
        listed = assert_current(listed, path);
        fs::rename(root.path().join("table"), root.path().join("old")).unwrap();
        large_folder(path);
        assert_current(listed, path);
    }

    #[test]
    fn without_a_watch_names_show_at_once_and_rewrites_soon() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path();
        let mut listed = Listed { watch: None, ..large_folder(path) };
        fs::write(path.join(name(9000)), "half").unwrap();
        fs::remove_file(path.join(name(4))).unwrap();
        listed = assert_current(listed, path);
        fs::write(path.join(name(9000)), "half and half").unwrap();
        listed = assert_current(listed, path);

        fs::write(path.join(name(0)), "22").unwrap();
        listed = Listed::after(Some(listed), path, "", None).unwrap();
        assert_eq!(listed.found.segments[0].size, 1);
        listed = Listed::after(Some(listed), path, "", Some(Instant::now())).unwrap();
        assert_eq!(listed.found.segments[0].size, 2);

        fs::write(path.join(name(1)), "22").unwrap();
        assert_current(Listed { watch: None, examined: listed.examined - TRUST_WITHOUT_WATCH, ..listed }, path);
    }
}
