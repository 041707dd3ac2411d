//! What Grafana's operator sets in grafana.ini, for all data sources. A key arrives as `GF_PLUGIN_<KEY>`.

use finelog_engine::{Decoding, LIMIT_SETTINGS, Settings};
use finelog_model::error::{Error, Result};
use finelog_store::{Allowed, DiskCacheSettings};

/// Holds a data source's settings to the operator's ceilings, directories and hosts, and gives it the disk cache.
pub fn restrict(settings: &mut Settings) -> Result<()> {
    settings.allowed = Allowed { directories: list("allowed_directories"), hosts: list("allowed_hosts") };
    for limit in &LIMIT_SETTINGS {
        if let Some(ceiling) = number(limit.ini_key)? {
            let own = (limit.get)(&settings.limits);
            (limit.set)(&mut settings.limits, own.min(ceiling as usize));
        }
    }
    settings.decoding = match value("page_decoder").as_deref() {
        None | Some("on") => Decoding::Fastest,
        Some("off") => Decoding::ArrowOnly,
        Some(other) => {
            return Err(Error::invalid(format!("page_decoder in grafana.ini must be on or off, not `{other}`")));
        }
    };
    settings.disk_cache = disk_cache()?;
    Ok(())
}

fn disk_cache() -> Result<Option<DiskCacheSettings>> {
    let Some(directory) = value("cache_directory") else { return Ok(None) };
    // A plugin's working directory is not one that the operator chose.
    if !directory.starts_with('/') {
        return Err(Error::invalid(format!(
            "cache_directory in grafana.ini must be an absolute path, not `{directory}`"
        )));
    }
    let mebibytes = number("cache_directory_mib")?.unwrap_or(DiskCacheSettings::DEFAULT_MIB);
    Ok(Some(DiskCacheSettings::new(directory, mebibytes)))
}

fn value(key: &str) -> Option<String> {
    let value = std::env::var_os(format!("GF_PLUGIN_{}", key.to_uppercase()))?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn list(key: &str) -> Option<Vec<String>> {
    Some(value(key)?.split(',').map(|entry| entry.trim().to_owned()).collect())
}

fn number(key: &str) -> Result<Option<u32>> {
    let read = |text: String| match text.parse::<u32>() {
        Ok(number @ 1..) => Ok(number),
        _ => Err(Error::invalid(format!("{key} in grafana.ini must be a whole number above 0, not `{text}`"))),
    };
    value(key).map(read).transpose()
}
