//! Scrapes a `/metrics` endpoint at every interval.

use std::sync::Arc;
use std::time::Duration;

use finelog_model::error::{Error, Result};
use finelog_model::series::DEFAULT_REPLICA;
use finelog_vllm::settings::Setting;
use itertools::Itertools;
use reqwest::StatusCode;
use reqwest::header::ACCEPT;
use tokio::time::MissedTickBehavior;
use url::{Position, Url};
use uuid::Uuid;

use super::keep::{Keep, NOTHING_KEPT};
use super::lines::Lines;
use super::queue::Queue;
use super::replica::Replica;
use super::report::{Reporter, Trouble};
use super::scrape::{Page, PageReader, Scrape, remove_repeats};
use super::scrape_clock::ScrapeClock;
use super::series::SeriesPool;
use super::snapshots::Snapshots;
use super::{address, setting_rows};

/// A larger page is refused. Even a Ray node's page is only a few MiB.
const MAX_PAGE_BYTES: usize = 128 << 20;

const METRICS_PATH: &str = "/metrics";

pub struct Endpoint {
    url: Url,
    replica: Replica,
    client: reqwest::Client,
    interval: Duration,
}

impl Endpoint {
    /// The endpoints at `addresses`, each its own replica of `job`.
    pub fn all(addresses: &[String], job: &str, replica: Option<&str>, interval: Duration) -> Result<Vec<Self>> {
        let urls: Vec<Url> = addresses.iter().map(|text| parse_address(text)).try_collect()?;
        let names = replica_names(&urls, replica)?;
        let client = address::client(timeout(interval)).build().map_err(Error::internal)?;
        let endpoint = |(url, name): (Url, String)| {
            Ok(Self { url, replica: Replica::new(job, &name)?, client: client.clone(), interval })
        };
        urls.into_iter().zip(names).map(endpoint).collect()
    }

    /// Scrapes at each interval, and never returns. A failed scrape is reported and recorded, and the next is tried.
    pub async fn scrape_forever(self, keep: Keep, given: Vec<Setting>, queue: Arc<Queue>, reporter: Reporter) {
        let reporter = reporter.about(address::shown(&self.url));
        let (mut outage, mut flaws) = (Trouble::new(reporter.clone()), Trouble::new(reporter.clone()));
        let mut snapshots = Snapshots::new(self.replica.clone(), reporter.clone());
        let mut clock = ScrapeClock::new(reporter.clone());
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut announced = false;
        loop {
            ticks.tick().await;
            let rows = match self.fetch(&keep, &mut clock).await {
                Ok((time_ms, Page { mut samples, mut kept, has_asked, oversized, warnings })) => {
                    let mut warnings = warnings.into_iter().map(|(_, message)| message).collect_vec();
                    outage.clear("scraping works again");
                    let conflicts = [&mut samples, &mut kept.samples].into_iter().filter_map(remove_repeats);
                    warnings.extend(conflicts.map(|conflict| format!("{conflict}; the first counts")));
                    if !keep.0.is_empty() && !has_asked {
                        warnings.push(NOTHING_KEPT.into());
                    }
                    if samples.is_empty() && !has_asked {
                        warnings.push("the page has none of vLLM's metrics yet".into());
                    } else if !std::mem::replace(&mut announced, true) {
                        let others = has_asked.then(|| format!(", and {} more to keep", kept.samples.len()));
                        reporter.note(format!("found {} series of vLLM{}", samples.len(), others.unwrap_or_default()));
                    }
                    if !warnings.is_empty() {
                        flaws.raise(warnings.join("; "));
                    }
                    // As in Finelog's own collector, samples get the time of the scrape, whatever the page says.
                    samples.iter_mut().chain(&mut kept.samples).for_each(|sample| sample.timestamp_ms = None);
                    let mut rows =
                        snapshots.scraped(&Scrape { time_ms, samples, kept, oversized }, queue.take_losses());
                    rows.extend(setting_rows::of_given(&self.replica, &given, time_ms));
                    rows
                }
                Err(error) => {
                    outage.raise(format!("{error}; trying again at each interval"));
                    snapshots.failed(clock.now_ms(), queue.take_losses())
                }
            };
            queue.push(rows);
            queue.hurry();
        }
    }

    /// Fetches the page, and returns it with the time at which it began to arrive.
    async fn fetch(&self, keep: &Keep, clock: &mut ScrapeClock) -> Result<(i64, Page)> {
        let failure = |error| address::failure(error, timeout(self.interval));
        let request = self.client.get(self.url.clone()).header(ACCEPT, "text/plain;version=0.0.4,*/*;q=0.1");
        let mut response = request.send().await.map_err(failure)?;
        if response.status() != StatusCode::OK {
            return Err(Error::source(format!("the endpoint answered {}", response.status())));
        }
        let time_ms = clock.now_ms();
        let (mut lines, mut reader, mut bytes) = (Lines::default(), PageReader::new(keep.clone()), 0);
        loop {
            let chunk = response.chunk().await.map_err(failure)?;
            match &chunk {
                Some(chunk) => lines.push(chunk),
                None => lines.close(),
            }
            while let Some(line) = lines.next_line() {
                reader.read(line);
            }
            let Some(chunk) = chunk else { return Ok((time_ms, reader.finish(&mut SeriesPool::default())?)) };
            bytes += chunk.len();
            if bytes > MAX_PAGE_BYTES {
                return Err(Error::limit(format!("the page is larger than {} MiB", MAX_PAGE_BYTES >> 20)));
            }
        }
    }
}

/// Scrapes each of `addresses` once, and fails if one does not answer with metrics.
pub async fn probe(addresses: &[String], interval: Duration) -> Result<()> {
    for endpoint in Endpoint::all(addresses, "probe", None, interval)? {
        let fetched = endpoint.fetch(&Keep::default(), &mut ScrapeClock::new(Reporter::new(drop))).await;
        fetched.map_err(|error| error.within(address::shown(&endpoint.url)))?;
    }
    Ok(())
}

fn timeout(interval: Duration) -> Duration {
    interval.clamp(Duration::from_secs(2), Duration::from_secs(30))
}

/// Accepts `host:port` for `http://host:port/metrics`.
fn parse_address(text: &str) -> Result<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let mut url = address::parse_http(&format!("{scheme}{text}"))
        .map_err(|error| Error::invalid(format!("--scrape: {error}: write it like http://localhost:8000/metrics")))?;
    if url.path() == "/" {
        url.set_path(METRICS_PATH);
    }
    Ok(url)
}

/// Several endpoints are named by address, since names by position would swap series when the flags are reordered.
fn replica_names(urls: &[Url], replica: Option<&str>) -> Result<Vec<String>> {
    if urls.len() == 1 {
        return Ok(vec![replica.unwrap_or(DEFAULT_REPLICA).to_owned()]);
    }
    fn place(url: &Url) -> &str {
        url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/').trim_end_matches(METRICS_PATH)
    }
    let name = |url: &Url| {
        // A URL's query can hold a secret, and a name is stored and shown, so the name gets only its hash.
        let query = url.query().filter(|_| urls.iter().filter(|other| place(other) == place(url)).count() > 1);
        let digest =
            query.map(|query| format!("{:08x}", Uuid::new_v5(&Uuid::NAMESPACE_URL, query.as_bytes()).as_fields().0));
        replica.into_iter().chain([place(url)]).chain(digest.as_deref()).join("-")
    };
    match urls.iter().duplicates_by(|url| name(url)).next() {
        Some(url) => {
            Err(Error::invalid(format!("--scrape names {} twice, which would count it twice", address::shown(url))))
        }
        None => Ok(urls.iter().map(name).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(addresses: &[&str], replica: Option<&str>) -> Result<Vec<String>> {
        replica_names(&addresses.iter().map(|text| parse_address(text).unwrap()).collect_vec(), replica)
    }

    #[test]
    fn each_endpoint_is_its_own_replica() {
        assert_eq!(names(&["a:8000"], None).unwrap(), ["0"]);
        assert_eq!(names(&["a:8000"], Some("east")).unwrap(), ["east"]);
        assert_eq!(names(&["a:8000", "https://user:secret@b/1/metrics"], None).unwrap(), ["a:8000", "b/1"]);
        assert_eq!(names(&["a:1", "a:2"], Some("east")).unwrap(), ["east-a:1", "east-a:2"]);
        assert!(names(&["a:1", "http://a:1/metrics/"], None).unwrap_err().to_string().contains("twice"));
    }

    #[test]
    fn a_name_does_not_show_the_query() {
        assert_eq!(names(&["a/metrics?token=secret", "b"], None).unwrap(), ["a", "b"]);
        assert_eq!(names(&["a/metrics?node=1", "a/metrics?node=2"], None).unwrap(), ["a-946962c6", "a-33935b1c"]);
        assert!(names(&["a/metrics?node=1", "a/metrics?node=1"], None).is_err());
    }
}
