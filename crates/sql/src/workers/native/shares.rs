//! Deals the caller's files to the workers, so that each file goes to the same one next time, which has it cached.

use finelog_model::time::TimeRange;
use finelog_store::{Share, VllmTables};
use itertools::Itertools;
use sha2::{Digest, Sha256};
use url::Url;

/// The files of `tables` that overlap `range`, as one share for each of `workers`.
pub fn deal(tables: &VllmTables, range: TimeRange, workers: &[Url]) -> Vec<Share> {
    Share::divide(tables, range, workers.len(), |file| owner(&file.path, workers).unwrap_or_default())
}

/// A hash of `texts` that is the same on every machine.
pub fn stable_hash<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    let digest = texts.into_iter().fold(Sha256::new(), |hash, text| hash.chain_update(text).chain_update([0xff]));
    digest.finalize().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// The position of the worker that reads the file at `path`, by rendezvous hashing. When a worker comes or goes, only the
/// files that it gains or loses move.
fn owner(path: &str, workers: &[Url]) -> Option<usize> {
    workers.iter().position_max_by_key(|worker| stable_hash([worker.as_str(), path]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_dealt_evenly_and_only_those_of_a_lost_worker_move() {
        let workers = ["http://a:1", "http://b:1", "http://c:1"].map(|address| Url::parse(address).unwrap());
        let paths = (0..3000).map(|nth| format!("table/seg_L0_{nth}.parquet")).collect_vec();
        let counts = paths.iter().counts_by(|path| owner(path, &workers));
        assert!((0..3).all(|worker| (900..1100).contains(&counts[&Some(worker)])), "{counts:?}");
        for path in paths.iter().filter(|path| owner(path, &workers) != Some(0)) {
            assert_eq!(owner(path, &workers[1..]).map(|position| position + 1), owner(path, &workers));
        }
    }
}
