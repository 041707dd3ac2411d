//! The flags of the disk cache.

use std::path::PathBuf;

use finelog_store::DiskCacheSettings;

#[derive(Debug, clap::Args)]
pub struct CacheFlags {
    /// Keep what has been read in this directory, for later processes [default: no disk cache]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that --cache-dir may hold
    #[arg(
        long,
        value_name = "MIB",
        requires = "cache_dir",
        default_value_t = DiskCacheSettings::DEFAULT_MIB,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    cache_dir_mib: u32,
}

impl CacheFlags {
    pub fn settings(&self) -> Option<DiskCacheSettings> {
        self.cache_dir.as_ref().map(|directory| DiskCacheSettings::new(directory, self.cache_dir_mib))
    }
}
