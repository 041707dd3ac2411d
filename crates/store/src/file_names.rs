//! What the name of a file or a folder says about whether it holds rows to read.

use crate::directory::is_segment;

const PARQUET_ENDINGS: [&str; 4] = ["parquet", "parq", "pq", "pqt"];

/// pandas' manual names a file after its codec, as in `df.parquet.gzip`.
const CODEC_ENDINGS: [&str; 8] = ["gzip", "gz", "snappy", "zstd", "zst", "brotli", "br", "lz4"];

/// These mark a projection, a checksum, or a file that is still being written.
const COPY_ENDINGS: [&str; 5] = ["fidx", "crc", "tmp", "partial", "inprogress"];

/// Hidden folders hold a migration's copies, and `_finelog` is read through its catalogs.
pub fn is_visible(name: &str) -> bool {
    !name.starts_with(['.', '_'])
}

/// Whether a folder could hold rows that are nowhere else. Finelog's own folders and the system's cannot.
pub fn may_hold_rows(folder: &str) -> bool {
    !folder.starts_with('.') && !folder.starts_with("_finelog") && !folder.contains(".fidx") && folder != "lost+found"
}

/// Whether a file is named as Parquet with rows of its own, so that it must be either read or reported.
pub fn is_parquet(name: &str) -> bool {
    if is_segment(name) {
        return true;
    }
    let name = name.to_ascii_lowercase();
    let mut endings = name.split('.').skip(1).skip_while(|ending| !PARQUET_ENDINGS.contains(ending));
    !name.starts_with('.')
        && !name.contains(".fidx")
        && endings.next().is_some()
        && !endings.any(|ending| COPY_ENDINGS.iter().any(|copy| ending.starts_with(copy)))
}

/// Whether a file in a folder of exports is read. One such as `x.parquet.bak` is not: it probably repeats rows.
pub fn is_export(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let last = lower.rsplit('.').find(|ending| !CODEC_ENDINGS.contains(ending));
    is_visible(name) && is_parquet(name) && last.is_some_and(|ending| PARQUET_ENDINGS.contains(&ending))
}

/// Hive and Athena give their files no ending, so only the first bytes tell whether such a file is Parquet.
pub fn has_no_ending(name: &str) -> bool {
    is_visible(name) && !name.contains('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parquet_file_is_read_or_reported_unless_it_is_a_copy_or_a_draft() {
        for read in ["a.parquet", "a.PQ", "a.parquet.gzip", "part-0.c000.snappy.parquet", "seg_L1_1 (1).parquet"] {
            assert!(is_parquet(read) && is_export(read), "{read}");
        }
        for reported in ["a.parquet.bak", "_a.parquet"] {
            assert!(is_parquet(reported) && !is_export(reported), "{reported}");
        }
        for neither in ["seg_L1_1.parquet.fidx.a.parquet", "seg_L1_1.parquet.tmp", "._a.parquet", "parquet", "a.txt"] {
            assert!(!is_parquet(neither) && !is_export(neither), "{neither}");
        }
    }
}
