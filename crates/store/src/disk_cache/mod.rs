//! The optional cache on disk, which lets a new process start from what earlier ones have read.
//!
//! Nothing depends on it. An entry that is missing or damaged is a miss, and a failure to write is only logged.

mod entry;
mod folder;

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use finelog_model::sync::lock;
use tokio::sync::Semaphore;

use self::entry::Key;
use self::folder::Folder;
use crate::resident;

/// The threads that one cache may have waiting for reads, so that a stalled disk cannot take them all.
const MAX_READS: usize = 16;

/// After a write has failed, as on a full disk, queries do not wait for another for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct DiskCacheSettings {
    pub directory: PathBuf,
    /// The bound on the entries of all sources and processes together.
    pub bytes: u64,
}

impl DiskCacheSettings {
    pub const DEFAULT_MIB: u32 = 4096;

    pub fn new(directory: impl Into<PathBuf>, mebibytes: u32) -> Self {
        Self { directory: directory.into(), bytes: u64::from(mebibytes) << 20 }
    }
}

/// The entries of one source, as it is read with one set of credentials by this build of the program.
#[derive(Debug)]
pub struct DiskCache {
    folder: Arc<Folder>,
    source: Key,
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    /// The tables whose files the source has failed to open. While there is one, every entry is a miss.
    unreadable: Mutex<HashSet<String>>,
    failed_write: Mutex<Option<Instant>>,
    has_warned: AtomicBool,
}

impl DiskCache {
    /// `identity` tells the source, and who reads it, from all others. Only a digest of it is kept.
    pub(crate) fn new(settings: &DiskCacheSettings, identity: &[u8]) -> Self {
        Self {
            folder: Arc::new(Folder::new(settings)),
            source: Key::of_program().within("source", identity),
            reads: Arc::new(Semaphore::new(MAX_READS)),
            writes: Arc::new(Semaphore::new(1)),
            unreadable: Mutex::default(),
            failed_write: Mutex::default(),
            has_warned: AtomicBool::default(),
        }
    }

    /// The value that was last put under `kind` and `key`, unless it is gone or damaged.
    pub async fn get(&self, kind: &'static str, key: &[u8]) -> Option<Bytes> {
        if !lock(&self.unreadable).is_empty() {
            return None;
        }
        let (key, folder) = (self.source.within(kind, key), Arc::clone(&self.folder));
        let (file, size) = match folder.open_resident(&key.name()) {
            Some(opened) => opened,
            None => self.blocking(&self.reads, move || folder.open(&key.name())).await??,
        };
        // Memory that a thread allocates stays with it, so the threads that wait for files allocate none.
        let mut bytes = vec![0; size];
        if resident::read_exact_at(&file, &mut bytes, 0).is_err() {
            bytes = self.blocking(&self.reads, move || file.read_exact_at(&mut bytes, 0).map(|()| bytes)).await?;
        }
        entry::unseal(&key, bytes.into())
    }

    /// Other processes see all of the entry or none of it.
    pub async fn put(&self, kind: &'static str, key: &[u8], value: Vec<u8>) {
        if lock(&self.failed_write).is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE) {
            return;
        }
        let (key, folder) = (self.source.within(kind, key), Arc::clone(&self.folder));
        let write = move || folder.write(&key.name(), &[&entry::seal(&key, &value), &value]);
        if self.blocking(&self.writes, write).await.is_none() {
            *lock(&self.failed_write) = Some(Instant::now());
        }
    }

    /// Records whether the source could just now open a file of `table` by itself.
    pub(crate) fn note_access(&self, table: &str, is_readable: bool) {
        let mut unreadable = lock(&self.unreadable);
        if is_readable {
            unreadable.remove(table);
        } else {
            unreadable.insert(table.to_owned());
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let turn = Arc::clone(turns).acquire_owned().await.ok()?;
        let work = move || {
            // The call counts until it returns, even if its query has given up.
            let _turn = turn;
            work()
        };
        let outcome = tokio::task::spawn_blocking(work).await.ok()?;
        if let Err(error) = &outcome
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!("cannot use the disk cache in {}: {error}. Answers do not depend on it.", self.folder);
        }
        outcome.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn open(directory: &Path, identity: &str) -> DiskCache {
        DiskCache::new(&DiskCacheSettings::new(directory, 1), identity.as_bytes())
    }

    fn entries(directory: &Path) -> Vec<PathBuf> {
        let all = fs::read_dir(directory.join(folder::OWN_FOLDER)).unwrap().map(|entry| entry.unwrap().path());
        all.filter(|path| path.extension().is_some_and(|ending| ending == "entry")).collect()
    }

    #[tokio::test]
    async fn an_entry_is_found_only_by_its_source_kind_and_key() {
        let root = tempfile::tempdir().unwrap();
        open(root.path(), "a").put("ab", b"c", b"value".into()).await;
        let cache = open(root.path(), "a");
        assert_eq!(cache.get("ab", b"c").await.unwrap(), "value");
        assert_eq!(cache.get("a", b"bc").await, None);
        assert_eq!(open(root.path(), "b").get("ab", b"c").await, None);

        cache.note_access("log", false);
        cache.note_access("other", true);
        assert_eq!(cache.get("ab", b"c").await, None);
        cache.note_access("log", true);
        assert_eq!(cache.get("ab", b"c").await.unwrap(), "value");
    }

    #[tokio::test]
    async fn a_changed_cut_or_swapped_entry_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = open(root.path(), "a");
        cache.put("kind", b"1", b"first".into()).await;
        let path = entries(root.path()).remove(0);
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for damaged in [&changed[..], &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get("kind", b"1").await, None);
            }
        }
        cache.put("kind", b"2", b"other".into()).await;
        entries(root.path()).iter().for_each(|path| fs::write(path, &whole).unwrap());
        assert_eq!(cache.get("kind", b"1").await.unwrap(), "first");
        assert_eq!(cache.get("kind", b"2").await, None);
    }

    #[tokio::test]
    async fn writers_share_the_bound_and_the_oldest_entries_go() {
        let root = tempfile::tempdir().unwrap();
        let caches = [open(root.path(), "a"), open(root.path(), "b")];
        for key in 0..40 {
            let (name, value) = ([key], vec![key; 50_000]);
            tokio::join!(caches[0].put("kind", &name, value.clone()), caches[1].put("kind", &name, value));
            assert!(entries(root.path()).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
        }
        assert_eq!(caches[0].get("kind", &[0]).await, None);
        assert_eq!(caches[0].get("kind", &[39]).await.unwrap(), vec![39; 50_000]);

        caches[0].put("kind", b"large", vec![0; 1 << 20]).await;
        assert_eq!(caches[0].get("kind", b"large").await, None);
        assert!(caches[0].get("kind", &[39]).await.is_some());
    }
}
