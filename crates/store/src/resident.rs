//! Opens and reads files only as far as Linux can do so from memory. Each call fails where it would have to wait.
//!
//! Handing a read to another thread costs more than the read itself, when its bytes are in memory.

pub use system::{open, read_exact_at, suits};

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::path::Path;

    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2, statfs};
    use rustix::io::{ReadWriteFlags, preadv2};

    /// The numbers by which `statfs` names ext4, XFS, Btrfs, tmpfs and OverlayFS.
    const LOCAL_FILE_SYSTEMS: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630];

    /// Whether [`open`] is safe for the files of `folder`. On NFS or FUSE, even a cached name is opened by a server. It blocks.
    pub fn suits(folder: &Path) -> bool {
        statfs(folder).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
    }

    /// A link is refused, since it may lead to another file system.
    pub fn open(path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW;
        Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED)?.into())
    }

    pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let length = bytes.len();
        let read = preadv2(file, &mut [IoSliceMut::new(bytes)], offset, ReadWriteFlags::NOWAIT)?;
        if read == length { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io::ErrorKind::Unsupported;
    use std::io::{self};
    use std::path::Path;

    pub fn suits(_folder: &Path) -> bool {
        false
    }

    pub fn open(_path: &Path) -> io::Result<File> {
        Err(Unsupported.into())
    }

    pub fn read_exact_at(_file: &File, _bytes: &mut [u8], _offset: u64) -> io::Result<()> {
        Err(Unsupported.into())
    }
}
