//! Reads a file as it grows, across rotations.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

/// How many of the last bytes read are kept. A file is the one we were reading if it has them in the same place. Unlike
/// a comparison of sizes, this also reveals a file that was emptied and has grown again.
const REMEMBERED_BYTES: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Growth {
    /// This many bytes were read.
    Bytes(usize),
    /// The file has no new bytes.
    Idle,
    /// The file was emptied or replaced. The next bytes are from its start.
    Rotated,
}

pub struct Tail {
    path: PathBuf,
    file: Option<File>,
    position: u64,
    last_bytes: Vec<u8>,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, position: 0, last_bytes: Vec::new() }
    }

    /// Reads any new bytes into `buffer`, without waiting for more. After an error it can be called again.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Growth> {
        // The path is opened before the old file is read. A writer has left the old file by the time the new one has
        // bytes, so in this order nothing is missed.
        let named = File::open(&self.path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let Some(mut file) = self.file.as_ref() else {
            self.file = Some(named?.1);
            return self.read(buffer);
        };
        if !self.seek_in(file)? {
            return Ok(self.restart());
        }
        let count = file.read(buffer)?;
        if count > 0 {
            self.position += count as u64;
            self.last_bytes.extend_from_slice(&buffer[count.saturating_sub(REMEMBERED_BYTES)..count]);
            self.last_bytes.drain(..self.last_bytes.len().saturating_sub(REMEMBERED_BYTES));
            return Ok(Growth::Bytes(count));
        }
        let (length, named) = named?;
        if length == 0 {
            return Ok(Growth::Idle);
        }
        let same = self.seek_in(&named)?;
        self.file = Some(named);
        Ok(if same { Growth::Idle } else { self.restart() })
    }

    /// Moves `file` to our position, and tells whether it has the bytes that we read before it.
    fn seek_in(&self, mut file: &File) -> io::Result<bool> {
        let length = self.last_bytes.len() as u64;
        file.seek(SeekFrom::Start(self.position - length))?;
        let mut bytes = Vec::with_capacity(REMEMBERED_BYTES);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes == self.last_bytes)
    }

    fn restart(&mut self) -> Growth {
        (self.position, self.last_bytes) = (0, Vec::new());
        Growth::Rotated
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    /// All that can be read now, with `|` for a rotation.
    fn drain(tail: &mut Tail) -> String {
        let (mut text, mut buffer) = (String::new(), [0; 3]);
        loop {
            match tail.read(&mut buffer).unwrap() {
                Growth::Bytes(count) => text += str::from_utf8(&buffer[..count]).unwrap(),
                Growth::Rotated => text.push('|'),
                Growth::Idle => return text,
            }
        }
    }

    #[test]
    fn follows_growth_renaming_and_truncation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("serve.log");
        let mut tail = Tail::new(path.clone());
        assert_eq!(tail.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::NotFound);
        let mut writer = File::create(&path).unwrap();
        writer.write_all(b"one ").unwrap();
        assert_eq!(drain(&mut tail), "one ");

        fs::rename(&path, folder.path().join("serve.log.1")).unwrap();
        File::create(&path).unwrap();
        assert_eq!(drain(&mut tail), "");
        writer.write_all(b"late").unwrap();
        fs::write(&path, "new").unwrap();
        assert_eq!(drain(&mut tail), "late|new");

        fs::write(&path, "emptied, and longer than before").unwrap();
        assert_eq!(drain(&mut tail), "|emptied, and longer than before");
        fs::write(&path, "").unwrap();
        assert_eq!(drain(&mut tail), "|");
    }
}
