//! The name and the bytes of one entry: the digest of its key, a checksum of its value, and the value.

use std::fs;
use std::sync::LazyLock;

use bytes::Bytes;
use twox_hash::XxHash64;

/// Raise it when the header changes. A value's layout belongs to the build, which is part of every key.
const FORMAT: &str = "finelog disk cache 1";

const ENDING: &str = ".entry";
const NAME_DIGITS: usize = 32;

/// A cryptographic digest of all that an entry depends on.
#[derive(Debug, Clone, Copy)]
pub struct Key(blake3::Hash);

impl Key {
    /// Two builds of one version may decode differently, so the executable's size and time count too.
    pub fn of_program() -> Self {
        static PROGRAM: LazyLock<Key> = LazyLock::new(|| {
            // On Linux this is the running program, even once an upgrade has replaced its file.
            let file = fs::metadata("/proc/self/exe").or_else(|_| fs::metadata(std::env::current_exe()?));
            let build = file.ok().map(|file| (file.len(), file.modified().ok()));
            Key(blake3::hash(format!("{FORMAT} {} {build:?}", env!("CARGO_PKG_VERSION")).as_bytes()))
        });
        *PROGRAM
    }

    pub fn within(&self, kind: &str, key: &[u8]) -> Self {
        let mut digest = blake3::Hasher::new_keyed(self.0.as_bytes());
        Self(digest.update(kind.as_bytes()).update(&[0]).update(key).finalize())
    }

    /// The name of the entry's file.
    pub fn name(&self) -> String {
        format!("{}{ENDING}", &self.0.to_hex()[..NAME_DIGITS])
    }
}

pub fn is_entry(name: &str) -> bool {
    name.strip_suffix(ENDING).is_some_and(|digits| digits.len() == NAME_DIGITS)
}

/// The header that goes before `value`.
pub fn seal(key: &Key, value: &[u8]) -> Vec<u8> {
    [key.0.as_bytes().as_slice(), &XxHash64::oneshot(0, value).to_le_bytes()].concat()
}

/// The value in `entry`, if that is whole and was written for `key`.
pub fn unseal(key: &Key, entry: Bytes) -> Option<Bytes> {
    let (header, value) = entry.split_at_checked(blake3::OUT_LEN + size_of::<u64>())?;
    (header == seal(key, value)).then(|| entry.slice(header.len()..))
}
