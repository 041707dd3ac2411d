//! The cache's files: private to their owner, within a bound, and shared by processes. All calls here but one block.
//!
//! Readers take no lock. A writer holds a lock on the ledger, a file that counts the entries' bytes, while it makes room,
//! writes a draft and renames it. Nothing is synced, since an entry that a crash has torn fails its checksum.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::DiskCacheSettings;
use super::entry::is_entry;
use crate::resident;

/// The configured directory may hold other things, so only this folder in it is written to.
pub const OWN_FOLDER: &str = "finelog-cache";
const LEDGER: &str = "ledger.lock";
const DRAFT: &str = "draft.tmp";

/// Entries are counted in whole blocks of this size, which also bounds their number.
const BLOCK_BYTES: u64 = 16 << 10;

/// A process that was suspended may hold the lock for ever.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// An entry's modification time is that of its last use, to within this much.
const USE_RESOLUTION: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Folder {
    directory: PathBuf,
    most_bytes: u64,
    /// Whether it is on a local file system, once an entry has been found in it.
    is_local: OnceLock<bool>,
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.directory.display().fmt(f)
    }
}

impl Folder {
    pub fn new(settings: &DiskCacheSettings) -> Self {
        Self { directory: settings.directory.clone(), most_bytes: settings.bytes, is_local: OnceLock::new() }
    }

    /// The entry's file and its size, if there is one.
    pub fn open(&self, name: &str) -> io::Result<Option<(File, usize)>> {
        let file = match self.enter().and_then(|folder| open_in(&folder, name, OFlags::RDONLY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome?,
        };
        self.is_local.get_or_init(|| resident::suits(&self.directory));
        self.take(file)
    }

    /// Like [`Self::open`], but it does not block, and fails where it would have to. The file must be our own.
    pub fn open_resident(&self, name: &str) -> Option<(File, usize)> {
        self.is_local.get().filter(|is_local| **is_local)?;
        let file = resident::open(&self.directory.join(OWN_FOLDER).join(name)).ok()?;
        mode_if_ours(&file).and_then(|_| self.take(file)).ok()?
    }

    fn take(&self, file: File) -> io::Result<Option<(File, usize)>> {
        let found = file.metadata()?;
        if !found.is_file() || found.len() > self.largest_entry() {
            return Ok(None);
        }
        if !found.modified()?.elapsed().is_ok_and(|unused| unused < USE_RESOLUTION) {
            // A cache on a read-only disk can still be read.
            let _ = file.set_modified(SystemTime::now());
        }
        Ok(Some((file, found.len() as usize)))
    }

    /// Saves `pieces` as one entry, unless that would push too many others out.
    pub fn write(&self, name: &str, pieces: &[&[u8]]) -> io::Result<()> {
        let bytes = charge(pieces.iter().map(|piece| piece.len() as u64).sum());
        if bytes > self.largest_entry() {
            return Ok(());
        }
        let write = || {
            let folder = self.enter().or_else(|_| self.create())?;
            let ledger = Ledger::lock(&folder)?;
            let used = match ledger.read() {
                Some(used) if used.saturating_add(bytes) <= self.most_bytes => used,
                // An eighth is freed besides, so that the folder is seldom listed.
                _ => evict(&folder, self.most_bytes / 8 * 7 - bytes)?,
            };
            ledger.write(used + bytes)?;
            remove(&folder, DRAFT)?;
            let mut draft = open_in(&folder, DRAFT, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            if let Err(error) = pieces.iter().try_for_each(|piece| draft.write_all(piece)) {
                return remove(&folder, DRAFT).and(Err(error));
            }
            Ok(renameat(&folder, DRAFT, &folder, name)?)
        };
        match write() {
            // Someone is deleting the cache, as they may.
            Err(error) if error.kind() == ErrorKind::NotFound && self.create().is_ok() => Ok(()),
            outcome => outcome,
        }
    }

    fn largest_entry(&self) -> u64 {
        self.most_bytes / 4
    }

    fn create(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        match mkdirat(self.open_directory()?, OWN_FOLDER, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.enter(),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens our own folder. Files are then named from this handle, so the folder cannot be swapped after its check.
    fn enter(&self) -> io::Result<File> {
        let folder = open_in(&self.open_directory()?, OWN_FOLDER, OFlags::RDONLY | OFlags::DIRECTORY)?;
        if mode_if_ours(&folder)? & 0o077 != 0 {
            folder.set_permissions(Permissions::from_mode(0o700))?;
        }
        Ok(folder)
    }

    fn open_directory(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = File::from(rustix::fs::open(&self.directory, flags, Mode::empty())?);
        mode_if_ours(&directory)?;
        Ok(directory)
    }
}

/// An upper bound on the bytes of all entries. It is locked until it is dropped.
struct Ledger(File);

impl Ledger {
    fn lock(folder: &File) -> io::Result<Self> {
        let (file, began) = (open_in(folder, LEDGER, OFlags::RDWR | OFlags::CREATE)?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                    return Err(io::Error::other("another process keeps it locked"));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// `None` if it is new or damaged. The count is stored beside its complement.
    fn read(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.0.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [bytes, complement] = words.map(u64::from_le_bytes);
        (bytes == !complement).then_some(bytes)
    }

    fn write(&self, bytes: u64) -> io::Result<()> {
        self.0.write_all_at([bytes, !bytes].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

/// Removes the entries that were used longest ago, until at most `most_bytes` are left. Returns what is left.
fn evict(folder: &File, most_bytes: u64) -> io::Result<u64> {
    let mut entries = Vec::new();
    for found in Dir::read_from(folder)? {
        let name = found?.file_name().to_string_lossy().into_owned();
        if is_entry(&name)
            && let Ok(file) = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)
        {
            entries.push(((file.st_mtime, file.st_mtime_nsec), charge(file.st_size.unsigned_abs()), name));
        }
    }
    entries.sort_unstable();
    let mut used: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
    for (_, bytes, name) in entries {
        if used <= most_bytes {
            break;
        }
        remove(folder, &name)?;
        used -= bytes;
    }
    Ok(used)
}

fn charge(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

/// It follows no link, and does not wait for the other end of a pipe.
fn open_in(folder: &File, name: &str, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn remove(folder: &File, name: &str) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Another user could read the store's rows in a folder of theirs, or plant others.
fn mode_if_ours(folder: &File) -> io::Result<u32> {
    let found = folder.metadata()?;
    if found.uid() == own_user()? { Ok(found.mode()) } else { Err(io::Error::other("it belongs to another user")) }
}

/// The standard library has no `geteuid`, but a new pipe belongs to whoever made it.
fn own_user() -> io::Result<u32> {
    static USER: OnceLock<u32> = OnceLock::new();
    if let Some(&user) = USER.get() {
        return Ok(user);
    }
    let user = File::from(OwnedFd::from(io::pipe()?.0)).metadata()?.uid();
    Ok(*USER.get_or_init(|| user))
}
