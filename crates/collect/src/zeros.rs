//! Decides which series of a scrape began at zero since the scrape before.
//!
//! Ray lists a counter only after its first event, and a first sample adds nothing to an increase. So a cumulative
//! series that is new gets a zero. But a zero turns the series' whole value into work of one interval, so it is given
//! only where nothing suggests that the count is older than the series.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::report::{Flaw, Reporter};
use super::scrape::{Sample, Scrape};
use super::series::ScrapedSeries;
use finelog_vllm::log::text::excerpt;

type Listing = Vec<Arc<ScrapedSeries>>;

/// A name, a target and a worker: the series that one process exports under one name.
type MetricKey = (Arc<str>, Arc<str>, Arc<str>);

#[derive(Default)]
struct MetricHistory {
    shown: HashSet<Arc<ScrapedSeries>>,
    /// The series of the last scrape that had any.
    latest: Listing,
    /// Whether a series has ever taken another's place. After that, a new series proves nothing.
    relabelled: bool,
}

/// The series that began at zero, each with a time at which it was still zero.
pub type ZeroTimes = HashMap<Arc<ScrapedSeries>, i64>;

/// Follows vLLM's series and the kept ones apart, so that vLLM's get the same zeros whatever else is kept.
pub struct Zeros {
    of_vllm: History,
    of_kept: History,
    /// Whether the scrape before showed all the kept series that there were.
    kept_were_complete: bool,
}

impl Zeros {
    pub fn new(reporter: Reporter) -> Self {
        // vLLM's series already show a load balancer, and Ray's other series come and go without one.
        let of_kept = History { reported_return: true, ..History::new(reporter.clone()) };
        Self { of_vllm: History::new(reporter), of_kept, kept_were_complete: false }
    }

    /// Takes the next scrape, and returns its zeros.
    pub fn before(&mut self, scrape: &Scrape) -> ZeroTimes {
        let (mut zeros, was_cut) = self.of_vllm.before(scrape.time_ms, &scrape.samples);
        let (of_kept, _) = self.of_kept.before(scrape.time_ms, &scrape.kept.samples);
        if std::mem::replace(&mut self.kept_were_complete, scrape.kept.is_complete) && !was_cut {
            zeros.extend(of_kept);
        }
        zeros
    }
}

struct History {
    reporter: Reporter,
    metrics: HashMap<MetricKey, MetricHistory>,
    /// When each target was last seen. The empty target is the endpoint itself, which every scrape sees.
    targets: HashMap<Arc<str>, i64>,
    reported_labels: HashSet<String>,
    previous_page: HashSet<Arc<ScrapedSeries>>,
    /// For each Ray worker, whether the last scrape listed it.
    workers: HashMap<Arc<str>, bool>,
    reported_return: bool,
}

impl History {
    fn new(reporter: Reporter) -> Self {
        let (metrics, targets, reported_labels, previous_page, workers, reported_return) = Default::default();
        Self { reporter, metrics, targets, reported_labels, previous_page, workers, reported_return }
    }

    /// Takes the next scrape's samples. Returns their zeros, and whether the scrape before was cut short.
    fn before(&mut self, time_ms: i64, samples: &[Sample]) -> (ZeroTimes, bool) {
        let cut_off = self.cut_from_previous_page(samples);
        self.follow_workers(samples);
        let mut listings = BTreeMap::<MetricKey, Listing>::new();
        for series in samples.iter().map(|sample| &sample.series).filter(|series| series.cumulative) {
            let key = (Arc::clone(&series.name), Arc::clone(&series.target), Arc::clone(&series.worker));
            listings.entry(key).or_default().push(Arc::clone(series));
        }
        let (mut zeros, mut changed_labels) = (HashMap::default(), Vec::new());
        for (key, listing) in listings {
            // A pod that joins a federated page may have been running for days, so its first scrape gets no zeros.
            let seen_ms = self.targets.get(&key.1).copied();
            let born = self.metrics.entry(key).or_default().advance(listing, &mut changed_labels);
            zeros.extend(born.into_iter().filter_map(|series| Some((series, seen_ms?))));
        }
        for sample in cut_off {
            zeros.remove(&sample.series);
        }
        for sample in samples {
            self.targets.insert(Arc::clone(&sample.series.target), sample.timestamp_ms.unwrap_or(time_ms));
        }
        self.targets.insert("".into(), time_ms);
        self.report(changed_labels);
        (zeros, !cut_off.is_empty())
    }

    /// The samples that the scrape before lacked only because it was cut at the end of a line, as by `head`.
    ///
    /// They are those after the last known one, if a gauge is among them: without Ray, vLLM lists its gauges from the
    /// start.
    fn cut_from_previous_page<'a>(&mut self, samples: &'a [Sample]) -> &'a [Sample] {
        let page = samples.iter().map(|sample| Arc::clone(&sample.series)).collect();
        let previous = std::mem::replace(&mut self.previous_page, page);
        let Some(last_known) = samples.iter().rposition(|sample| previous.contains(&sample.series)) else {
            return &[];
        };
        let rest = &samples[last_known + 1..];
        let is_gauge = |series: &ScrapedSeries| {
            !series.cumulative && series.worker.is_empty() && !series.name.ends_with("_created")
        };
        if rest.iter().any(|sample| is_gauge(&sample.series)) { rest } else { &[] }
    }

    /// Warns if a Ray worker comes back. The workers that looked new in between may then have been running for long.
    fn follow_workers(&mut self, samples: &[Sample]) {
        let listed: HashSet<_> =
            samples.iter().map(|sample| &sample.series.worker).filter(|id| !id.is_empty()).collect();
        if listed.is_empty() || self.reported_return {
            return;
        }
        self.reported_return = listed.iter().any(|worker| self.workers.get(*worker) == Some(&false));
        self.workers.values_mut().for_each(|is_listed| *is_listed = false);
        self.workers.extend(listed.into_iter().map(|worker| (Arc::clone(worker), true)));
        if self.reported_return {
            let message = "a Ray worker that had gone is listed again, as behind a load balancer, so a worker's earlier work \
                 may be counted when it is first seen: scrape each node by its own address";
            self.reporter.warn_of(Flaw::ReturningWorker, message);
        }
    }

    fn report(&mut self, mut labels: Vec<String>) {
        labels.retain(|label| self.reported_labels.insert(label.clone()));
        if !labels.is_empty() {
            let labels = labels.iter().map(|label| excerpt(label)).join(" and ");
            let message = format!(
                "the label {labels} changed between two scrapes, so its series start anew and the work between those \
                 scrapes is not counted: if it changes with each scrape, remove it where the metrics are exported"
            );
            self.reporter.warn_of(Flaw::ChangedLabel, message);
        }
    }
}

impl MetricHistory {
    /// Returns the series of `listing` that began at zero. If one took another's place, it adds the labels that changed
    /// to `changed_labels` instead.
    fn advance(&mut self, listing: Listing, changed_labels: &mut Vec<String>) -> Listing {
        if self.relabelled {
            return Vec::new();
        }
        let mut born: Listing =
            listing.iter().filter(|series| self.shown.insert(Arc::clone(series))).cloned().collect();
        let previous = std::mem::replace(&mut self.latest, listing);
        let Some(first) = born.first() else { return born };
        let listed: HashSet<_> = self.latest.iter().collect();
        let gone = previous.iter().filter(|series| !listed.contains(series));
        if let Some(labels) = gone.map(|series| differing_labels(series, first)).min_by_key(Vec::len) {
            changed_labels.extend(labels);
            // The series are forgotten, since a label that keeps changing would fill the memory of a long collection.
            *self = Self { relabelled: true, ..Self::default() };
            return Vec::new();
        }
        // A bucket that is added to a histogram also counts the observations that came before it.
        born.retain(|series| previous.iter().all(|old| differing_labels(old, series) != ["le"]));
        born
    }
}

fn differing_labels(a: &ScrapedSeries, b: &ScrapedSeries) -> Vec<String> {
    let [a, b]: [BTreeMap<String, String>; 2] =
        [a, b].map(|series| serde_json::from_str(&series.attributes_json).unwrap_or_default());
    a.keys().chain(b.keys()).unique().filter(|key| a.get(*key) != b.get(*key)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrape::{Page, read_keeping};

    /// The zeros as `line@time`, and the messages, for pages at the times 1, 2 and so on.
    fn run(pages: &[&str]) -> (Vec<String>, Vec<String>) {
        let (reporter, messages) = Reporter::recording();
        let (mut zeros, mut found) = (Zeros::new(reporter), Vec::new());
        for (time_ms, page) in (1..).zip(pages) {
            let page = format!("{page}\n# TYPE vllm:a counter\n# TYPE vllm:b counter\n# TYPE vllm:h histogram");
            let page = format!("# TYPE k counter\n{page}").replace('\'', "\"");
            let Page { samples, kept, .. } = read_keeping(page, &["k|g"]).unwrap();
            let scrape = Scrape { time_ms, samples, kept, oversized: 0 };
            let times = zeros.before(&scrape);
            let all = scrape.samples.iter().chain(&scrape.kept.samples);
            found.extend(all.filter_map(|s| Some(format!("{}@{}", s.line - 1, times.get(&s.series)?))));
        }
        (found, messages.try_iter().collect())
    }

    #[test]
    fn a_changing_label_gets_no_zero_and_one_warning() {
        let (zeros, messages) = run(&["vllm:a{n='1'} 5", "vllm:a{n='2'} 6", "", "vllm:a{n='3'} 7"]);
        assert_eq!((zeros.len(), messages.len()), (0, 1));
        assert!(messages[0].starts_with("warning: the label `n` changed"));
    }

    #[test]
    fn a_label_that_appears_or_goes_has_changed_too() {
        assert!(run(&["vllm:a 5", "vllm:a{n='2'} 6"]).0.is_empty());
        assert!(run(&["vllm:a{n='2'} 5", "", "vllm:a 6"]).0.is_empty());
    }

    #[test]
    fn a_first_event_and_a_new_worker_get_a_zero() {
        let (stop, length) = ("vllm:a{WorkerId='w',why='stop'} 5", "vllm:a{WorkerId='w',why='length'} 1");
        let (zeros, messages) = run(&[stop, &format!("{stop}\n{length}"), "vllm:a{WorkerId='x',why='stop'} 2"]);
        assert_eq!(zeros, ["2@1", "1@2"]);
        assert!(messages.is_empty());
    }

    #[test]
    fn a_pod_gets_zeros_only_after_it_was_seen_and_at_its_own_time() {
        let later = "vllm:a{pod='p'} 6 20\nvllm:a{pod='q'} 900 23\nvllm:a{instance='i'} 900 24";
        let (zeros, messages) = run(&["vllm:a{pod='p'} 5 10", later, "vllm:b{pod='q'} 1 33"]);
        assert_eq!(zeros, ["1@23"]);
        assert!(messages.is_empty());
    }

    #[test]
    fn what_a_cut_scrape_lacked_gets_no_zero() {
        assert!(run(&["vllm:a 5", "vllm:a 6\nvllm:b 900\nvllm:cache_config_info 1"]).0.is_empty());
        assert_eq!(run(&["vllm:a 5", "vllm:a 6\nvllm:b 1\nvllm:b_created 2"]).0, ["2@1"]);
    }

    #[test]
    fn a_worker_that_comes_back_gets_one_warning() {
        let (one, other) = ("vllm:a{WorkerId='w'} 500", "vllm:a{WorkerId='x'} 900");
        let (_, messages) = run(&[one, other, one, other]);
        assert!(matches!(&messages[..], [only] if only.contains("load balancer")), "{messages:?}");
    }

    #[test]
    fn a_kept_series_gets_a_zero_only_if_the_page_before_would_have_shown_it() {
        assert_eq!(run(&["vllm:a 5\nother 1", "vllm:a 6\nk 1"]).0, ["2@1"]);
        for before in ["vllm:a 5", "vllm:a 5\nother 1\nk 1,"] {
            assert!(run(&[before, "vllm:a 6\nk 900"]).0.is_empty(), "{before}");
        }
        assert!(run(&["other 1\nvllm:a 5", "vllm:a 6\nvllm:cache_config_info 1\nk 900"]).0.is_empty());
    }

    #[test]
    fn kept_series_change_no_zero_of_vllms() {
        assert_eq!(run(&["vllm:a 5", "vllm:a 6\nvllm:b 1\ng 1"]).0, ["2@1"]);
        assert!(run(&["k{pod='p'} 1", "vllm:a{pod='p'} 900"]).0.is_empty());
    }

    #[test]
    fn a_bucket_that_joins_a_histogram_gets_no_zero() {
        let old = "vllm:h_bucket{le='+Inf'} 5";
        assert!(run(&[old, &format!("{old}\nvllm:h_bucket{{le='9'}} 5")]).0.is_empty());
    }
}
