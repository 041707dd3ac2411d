//! The directories and hosts that Grafana's operator lets data sources use.

use finelog_model::error::{Error, Result};
use url::Url;

use super::access::parse_address;
use super::disk::Disk;

/// `None` allows any.
#[derive(Debug, Clone, Default)]
pub struct Allowed {
    pub directories: Option<Vec<String>>,
    /// Each is `host`, `host:port`, `*.domain`, `s3://bucket` or `gs://bucket`.
    pub hosts: Option<Vec<String>>,
}

impl Allowed {
    pub(super) fn check_directory(&self, directory: &Disk) -> Result<()> {
        let Some(roots) = &self.directories else { return Ok(()) };
        let mut roots = roots.iter().filter(|root| root.starts_with('/'));
        let holds = |root: &String, real: &std::path::Path| {
            Disk::new(root).ok().and_then(|root| root.real_root()).is_some_and(|root| real.starts_with(root))
        };
        match directory.real_root() {
            Some(real) if roots.any(|root| holds(root, &real)) => Ok(()),
            _ => Err(refuse(directory.on_disk("").display(), "allowed_directories")),
        }
    }

    /// `bucket` is `s3://name` or `gs://name`.
    pub(super) fn check_bucket(&self, bucket: &str) -> Result<()> {
        match &self.hosts {
            Some(hosts) if !hosts.iter().any(|host| host.trim_end_matches('/') == bucket) => {
                Err(refuse(bucket, "allowed_hosts"))
            }
            _ => Ok(()),
        }
    }

    /// A worker's address may leave its scheme out.
    pub fn check_worker(&self, address: &str) -> Result<()> {
        if self.hosts.is_none() {
            return Ok(());
        }
        let scheme = if address.contains("://") { "" } else { "http://" };
        self.check_host(&parse_address("worker", &format!("{scheme}{address}"))?)
    }

    pub(super) fn check_host(&self, address: &Url) -> Result<()> {
        if self.hosts.is_none() || self.names_host(address) {
            return Ok(());
        }
        Err(refuse(address.authority(), "allowed_hosts"))
    }

    /// Whether the operator vouches for the host, and not merely allows any.
    pub(super) fn names_host(&self, address: &Url) -> bool {
        let host = address.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", address.port_or_known_default().unwrap_or_default());
        self.hosts.iter().flatten().map(|entry| entry.to_ascii_lowercase()).any(|entry| {
            [host, &with_port].into_iter().any(|name| match entry.strip_prefix('*') {
                Some(domain) => domain.starts_with('.') && name.ends_with(domain),
                None => name == entry,
            })
        })
    }
}

fn refuse(what: impl std::fmt::Display, key: &str) -> Error {
    Error::invalid(format!("{what} is not allowed: Grafana's operator can add it to {key} in grafana.ini"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_matches_whole_names_and_ports() {
        let hosts = ["Hub.example", "one.example:8443", "*.fleet.example", "[::1]"].map(String::from);
        let allowed = Allowed { directories: None, hosts: Some(hosts.into()) };
        let allows = |address| allowed.check_host(&Url::parse(address).unwrap()).is_ok();
        for address in
            ["http://hub.example:1", "https://one.example:8443/a", "http://a.fleet.example", "http://[::1]:2"]
        {
            assert!(allows(address), "{address}");
        }
        for address in
            ["http://hub.example.org", "https://one.example", "http://myfleet.example", "http://a.hub.example"]
        {
            assert!(!allows(address), "{address}");
        }
    }
}
