//! Asks Linux which files of a folder have changed, which spares looking at all the others.
//!
//! Linux records a change before the call that makes it returns. It does not record what another machine does, nor a
//! write through a link in another folder.

pub use system::Watch;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeSet;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use crate::resident;

    #[derive(Debug)]
    pub struct Watch {
        events: OwnedFd,
        path: PathBuf,
        /// The device and the inode that `path` led to.
        folder: (u64, u64),
    }

    impl Watch {
        /// `None` unless the folder is on a local file system, and the user's limit on watches allows another.
        pub fn start(path: &Path) -> Option<Self> {
            let folder = identify(path).filter(|_| resident::suits(path))?;
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let of_names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
            let of_files = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            inotify::add_watch(&events, path, of_names | of_files | WatchFlags::MOVE_SELF).ok()?;
            Some(Self { events, path: path.to_owned(), folder })
        }

        /// The names of the files that have come, gone or changed since the last call.
        ///
        /// `None` if anything else may have changed: a folder in this one, this one itself, or too much to record.
        pub fn changes(&self) -> Option<BTreeSet<String>> {
            identify(&self.path).filter(|now| *now == self.folder)?;
            let (mut buffer, mut names) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
            let mut events = inotify::Reader::new(&self.events, &mut buffer);
            loop {
                let event = match events.next() {
                    Err(Errno::AGAIN) => return Some(names),
                    event => event.ok()?,
                };
                let name = event.file_name().filter(|_| !event.events().contains(ReadFlags::ISDIR))?;
                names.insert(name.to_string_lossy().into_owned());
            }
        }
    }

    fn identify(path: &Path) -> Option<(u64, u64)> {
        path.metadata().ok().map(|found| (found.dev(), found.ino()))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::collections::BTreeSet;
    use std::path::Path;

    #[derive(Debug)]
    pub struct Watch;

    impl Watch {
        pub fn start(_path: &Path) -> Option<Self> {
            None
        }

        pub fn changes(&self) -> Option<BTreeSet<String>> {
            None
        }
    }
}
