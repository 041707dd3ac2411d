//! Reads a `/metrics` page into vLLM's samples, and those of other families that are kept beside them.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_model::names;
use finelog_model::time::Epoch;
use finelog_vllm::spelling;
use foldhash::{HashMap, HashSet};

use super::exposition::{Entry, parse_line};
use super::ingest::{MAX_ATTRIBUTES, MAX_TEXT_BYTES};
use super::keep::{Keep, is_reserved};
use super::lines::Line;
use super::report::Flaw;
use super::series::{ScrapedSeries, SeriesPool, is_vllm, series_of};
use finelog_vllm::log::text::{excerpt, without_colour};

#[derive(Debug, Clone)]
pub struct Sample {
    pub series: Arc<ScrapedSeries>,
    /// The value as the page gives it, which may be NaN or infinite.
    pub value: f64,
    /// The sample's own time, in milliseconds.
    pub timestamp_ms: Option<i64>,
    pub line: u64,
}

/// What a page has of families that are not vLLM's. They are held apart, so that they never decide anything about vLLM's.
#[derive(Debug, Default)]
pub struct Kept {
    pub samples: Vec<Sample>,
    /// Whether a series that the page lacks was surely not exported. That is unknown if a line was skipped, or if the page
    /// has only vLLM's lines, as after `grep`.
    pub is_complete: bool,
}

#[derive(Debug, Default)]
pub struct Page {
    /// vLLM's samples.
    pub samples: Vec<Sample>,
    pub kept: Kept,
    /// Whether the page has a sample that `--keep` asked for.
    pub has_asked: bool,
    /// The number of vLLM's samples that were dropped for having more or longer labels than Finelog stores.
    pub oversized: usize,
    pub warnings: Warnings,
}

/// Messages that say what was left out of a page.
type Warnings = Vec<(Flaw, String)>;

/// One reading of an endpoint, with its time. It has at most one sample of each of vLLM's series.
#[derive(Debug, Default)]
pub struct Scrape {
    pub time_ms: i64,
    pub samples: Vec<Sample>,
    pub kept: Kept,
    pub oversized: usize,
}

/// A sample that waits for the page's end, when all types and the unit of time are known.
#[derive(Debug)]
struct UntypedSample {
    name: String,
    labels: Vec<(String, String)>,
    value: f64,
    timestamp: Option<f64>,
    line: u64,
}

/// Takes a page's lines in order.
///
/// A malformed line of vLLM's fails the page. If it were skipped, its series could later be taken for a new one, and
/// its whole total would count as one interval's work. Other malformed lines only raise a warning.
#[derive(Debug, Default)]
pub struct PageReader {
    keep: Keep,
    types: HashMap<String, String>,
    samples: Vec<UntypedSample>,
    kept: Vec<UntypedSample>,
    has_others: bool,
    has_types: bool,
    has_samples: bool,
    open_metrics: bool,
    html: bool,
    fault: Option<String>,
    first_skipped: Option<String>,
    skipped: usize,
}

impl PageReader {
    pub fn new(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    pub fn read(&mut self, line: Line<'_>) {
        let decoded = String::from_utf8_lossy(line.bytes);
        let text = without_colour(&decoded);
        let entry = match decoded {
            _ if line.overlong => Err("the line is longer than 1 MiB".into()),
            _ if text.contains("\r# ") => {
                Err("lines end with a carriage return alone: convert them to newlines".into())
            }
            Cow::Owned(_) if !text.trim_start().starts_with('#') => Err("the text is not UTF-8".into()),
            _ => parse_line(&text),
        };
        match entry {
            Ok(Entry::Nothing) => {}
            Ok(Entry::End) => self.open_metrics = true,
            Ok(Entry::Type { family, family_type }) => {
                self.has_types = true;
                self.types.insert(family.into_owned(), family_type.to_owned());
            }
            Ok(Entry::Sample(sample)) => {
                self.has_samples = true;
                let is_other = !is_vllm(&sample.name);
                self.has_others |= is_other;
                if !is_other || self.keep.keeps(&sample.name, &self.types) {
                    let samples = if is_other { &mut self.kept } else { &mut self.samples };
                    // An empty label means no label, and Finelog refuses one.
                    let labels = sample.labels.into_iter().filter(|(_, value)| !value.is_empty());
                    samples.push(UntypedSample {
                        name: sample.name.into_owned(),
                        labels: labels.map(|(key, value)| (key.into_owned(), value.into_owned())).collect(),
                        value: sample.value,
                        timestamp: sample.timestamp,
                        line: line.number,
                    });
                }
            }
            Err(cause) => {
                self.html |= text.trim_start().starts_with('<');
                let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':');
                let first = if words.any(is_vllm) { &mut self.fault } else { &mut self.first_skipped };
                first.get_or_insert_with(|| format!("line {}: {cause}", line.number));
                self.skipped += 1;
            }
        }
    }

    /// Whether the lines so far could only be a page of metrics.
    pub fn is_metrics(&self) -> bool {
        self.has_types || !self.samples.is_empty()
    }

    /// Whether the lines so far have a sample that `--keep` asked for.
    pub fn has_asked(&self) -> bool {
        self.kept.iter().any(|sample| self.keep.asks_for(&sample.name, &self.types))
    }

    pub fn finish(self, pool: &mut SeriesPool) -> Result<Page> {
        if self.html && !self.is_metrics() {
            return Err(Error::source("this is a web page (HTML), not metrics: check the address's port and path"));
        }
        if let Some(fault) = self.fault {
            return Err(Error::source(fault));
        }
        if !self.has_samples && !self.has_types {
            let cause = self.first_skipped.unwrap_or_else(|| "it is empty".into());
            return Err(Error::source(format!("this is not a page of metrics ({cause})")));
        }
        let mut page = Page::default();
        if let Some(first) = &self.first_skipped {
            let more = if self.skipped > 1 { format!(", like {} more", self.skipped - 1) } else { String::new() };
            page.warnings.push((Flaw::ForeignLine, format!("{first}; the line is not vLLM's, and was skipped{more}")));
        }
        page.samples = self.typed(&self.samples, pool, &mut page.warnings);
        page.oversized = self.samples.len() - page.samples.len();
        let samples = self.kept_samples(&page.samples, pool, &mut page.warnings);
        page.has_asked = !samples.is_empty() && self.has_asked();
        page.kept = Kept { samples, is_complete: self.has_others && self.skipped == 0 };
        Ok(page)
    }

    /// The kept samples, less repeats and those that readers would add to the samples `of_vllm`.
    fn kept_samples(&self, of_vllm: &[Sample], pool: &mut SeriesPool, warnings: &mut Warnings) -> Vec<Sample> {
        let mut kept = self.typed(&self.kept, pool, warnings);
        if kept.is_empty() {
            return kept;
        }
        let distinct = |samples: &[Sample]| -> HashSet<Arc<str>> {
            samples.iter().map(|sample| Arc::clone(&sample.series.name)).collect()
        };
        let family = |name: &str| names::family(&spelling::resolve(name).canonical).to_owned();
        let families: HashSet<String> = distinct(of_vllm).iter().map(|name| family(name)).collect();
        let mut clashing = distinct(&kept);
        clashing.retain(|name| is_reserved(name) || families.contains(&family(name)));
        if let Some(Sample { line, series, .. }) = kept.iter().find(|sample| clashing.contains(&sample.series.name)) {
            let more = if clashing.len() > 1 { format!(", like {} more", clashing.len() - 1) } else { String::new() };
            let message = format!(
                "line {line}: {} was not kept{more}: queries would take it for a metric of vLLM's or of the collector's",
                excerpt(&series.name)
            );
            warnings.push((Flaw::ReservedName, message));
        }
        kept.retain(|sample| !clashing.contains(&sample.series.name));
        let conflict = remove_repeats_by(&mut kept, |sample| (Arc::clone(&sample.series), sample.timestamp_ms));
        warnings.extend(conflict.map(|conflict| (Flaw::ConflictingSample, format!("{conflict}; the first counts"))));
        kept
    }

    /// Gives samples their series and times, and drops those that are too large.
    fn typed(&self, samples: &[UntypedSample], pool: &mut SeriesPool, warnings: &mut Warnings) -> Vec<Sample> {
        let mut typed = Vec::with_capacity(samples.len());
        for sample in samples {
            let Some(series) = series_of(&sample.name, &sample.labels, &self.types) else {
                if warnings.iter().all(|(flaw, _)| *flaw != Flaw::OversizedSample) {
                    let message = format!(
                        "line {}: {} was dropped: Finelog stores at most {MAX_ATTRIBUTES} labels of {MAX_TEXT_BYTES} bytes",
                        sample.line,
                        excerpt(&sample.name)
                    );
                    warnings.push((Flaw::OversizedSample, message));
                }
                continue;
            };
            let unit_ms = if self.open_metrics { 1000.0 } else { 1.0 };
            // People write pages with `date +%s`, and `grep` drops `# EOF`, so the format's unit is only a fallback.
            // The cast saturates, and makes 0 of NaN, so a timestamp that is no time fails the caller's check.
            let timestamp_ms = sample.timestamp.map(|timestamp| {
                Epoch::recognise(timestamp).map_or((timestamp * unit_ms).round() as i64, |epoch| epoch.ms)
            });
            let UntypedSample { value, line, .. } = *sample;
            typed.push(Sample { series: pool.share(series), value, timestamp_ms, line });
        }
        typed
    }
}

/// Keeps each series' first sample. Describes the first repeat that has another value, if there is one.
pub fn remove_repeats(samples: &mut Vec<Sample>) -> Option<String> {
    remove_repeats_by(samples, |sample| Arc::clone(&sample.series))
}

fn remove_repeats_by<K: Hash + Eq>(samples: &mut Vec<Sample>, key: impl Fn(&Sample) -> K) -> Option<String> {
    let (mut firsts, mut conflict) = (HashMap::default(), None);
    samples.retain(|sample| {
        let (line, value) = *firsts.entry(key(sample)).or_insert((sample.line, sample.value));
        if value.total_cmp(&sample.value).is_ne() {
            conflict
                .get_or_insert_with(|| format!("line {} gives the series of line {line} another value", sample.line));
        }
        line == sample.line
    });
    conflict
}

#[cfg(test)]
pub fn read_page(text: impl AsRef<[u8]>) -> Result<Page> {
    read_keeping(text, &[])
}

#[cfg(test)]
pub fn read_keeping(text: impl AsRef<[u8]>, patterns: &[&str]) -> Result<Page> {
    let patterns = patterns.iter().map(|text| super::keep::NamePattern::parse(text));
    let mut reader = PageReader::new(Keep(patterns.collect::<Result<_>>()?));
    super::lines::for_each_line(text, |line| reader.read(line));
    reader.finish(&mut SeriesPool::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample as `name source_kind source_temporality`, with a star if it counts up from zero.
    fn kinds_of(samples: &[Sample]) -> Vec<String> {
        let describe = |sample: &Sample| {
            let ScrapedSeries { name, attributes_json, cumulative, .. } = &*sample.series;
            let attributes: HashMap<String, String> = serde_json::from_str(attributes_json).unwrap();
            let star = if *cumulative { " *" } else { "" };
            format!("{name} {} {}{star}", attributes["source_kind"], attributes["source_temporality"])
        };
        samples.iter().map(describe).collect()
    }

    fn kinds(text: &str) -> Vec<String> {
        kinds_of(&read_page(text).unwrap().samples)
    }

    #[test]
    fn a_kept_family_has_its_own_name_and_kind() {
        let page = "# TYPE c counter\nc 1\n# TYPE g gauge\ng 1\nu 1\nother 1\nvllm:a 1
            # TYPE h histogram\nh_bucket{le=\"+Inf\"} 1\n# TYPE s summary\ns{quantile=\"0.5\"} 1\ns_sum 1
            ray_serve_deployment_request_counter_total 1";
        let Page { samples, kept, .. } = read_keeping(page, &["[cg]", "h|s|u"]).unwrap();
        let expected = [
            "c counter cumulative_snapshot *",
            "g gauge current_snapshot",
            "u unknown current_snapshot",
            "h_bucket histogram cumulative_snapshot *",
            "s summary current_snapshot",
            "s_sum summary cumulative_snapshot *",
            "ray_serve_deployment_request_counter_total counter cumulative_snapshot *",
        ];
        assert_eq!(kinds_of(&kept.samples), expected);
        let is_marked = |sample: &Sample| sample.series.attributes_json.contains("source_kept");
        assert!(kept.samples.iter().all(is_marked) && !is_marked(&samples[0]));
    }

    #[test]
    fn a_family_that_would_pass_for_vllms_is_not_kept() {
        let page = read_keeping("vllm:novel 1\nnovel 2\nnum_requests_running 3\nfine 4", &[".*"]).unwrap();
        assert_eq!(kinds_of(&page.kept.samples), ["fine unknown current_snapshot"]);
        assert!(page.warnings[0].1.starts_with("line 2: `novel` was not kept, like 1 more"));
    }

    #[test]
    fn a_fault_in_a_kept_family_only_warns() {
        let text = format!("vllm:a 1\nk 1\nk 2\nk one\nk{{x=\"{}\"}} 1", "x".repeat(4097));
        let page = read_keeping(text, &["k"]).unwrap();
        assert_eq!((page.kept.samples.len(), page.oversized, page.kept.is_complete), (1, 0, false));
        let flaws: Vec<_> = page.warnings.iter().map(|(flaw, _)| *flaw).collect();
        assert_eq!(flaws, [Flaw::ForeignLine, Flaw::OversizedSample, Flaw::ConflictingSample]);
    }

    #[test]
    fn keeps_only_vllm_and_types_it_by_family() {
        let page = "# TYPE python_info gauge\npython_info 1
            # TYPE vllm:a counter\nvllm:a 1
            # TYPE vllm:h_total histogram\nvllm:h_total_bucket{le=\"+Inf\"} 1\nvllm:h_total_sum 1
            # TYPE vllm:s summary\nvllm:s{quantile=\"0.5\"} 1\nvllm:s_count 1
            # TYPE ray_vllm:prompt_tokens gauge\nray_vllm:prompt_tokens 1
            # TYPE ray_vllm:prompt_tokens_total counter\nray_vllm:prompt_tokens_total 1
            vllm:mystery 1";
        let expected = [
            "a_total counter cumulative_snapshot *",
            "h_total_bucket histogram cumulative_snapshot *",
            "h_total_sum histogram cumulative_snapshot *",
            "s summary current_snapshot",
            "s_count summary cumulative_snapshot *",
            "ray_vllm:prompt_tokens gauge current_snapshot *",
            "ray_vllm:prompt_tokens_total counter cumulative_snapshot *",
            "mystery unknown current_snapshot",
        ];
        assert_eq!(kinds(page), expected);
    }

    #[test]
    fn open_metrics_gives_the_same_series_and_counts_seconds() {
        let open = "# TYPE vllm:a counter\nvllm:a_total 1 1700000000.25\nvllm:a_created 5
            # TYPE vllm:b info\nvllm:b_info 1\n# EOF";
        let classic = "# TYPE vllm:a_total counter\nvllm:a_total 1 1700000000250
            # TYPE vllm:a_created gauge\nvllm:a_created 5\n# TYPE vllm:b_info gauge\nvllm:b_info 1";
        assert_eq!(kinds(open), kinds(classic));
        for page in [open, classic] {
            assert_eq!(read_page(page).unwrap().samples[0].timestamp_ms, Some(1_700_000_000_250));
        }
    }

    #[test]
    fn a_timestamp_is_read_in_its_own_unit_in_either_format() {
        for timestamp in ["1700000000.25", "1700000000250", "1700000000250000", "1700000000250000000"] {
            for ending in ["", "# EOF"] {
                let page = read_page(format!("vllm:a 1 {timestamp}\n{ending}")).unwrap();
                assert_eq!(page.samples[0].timestamp_ms, Some(1_700_000_000_250));
            }
        }
    }

    #[test]
    fn known_metrics_keep_their_type_without_type_lines() {
        let page = "vllm:prompt_tokens_total 1\nvllm:iteration_tokens_total_count 1\nray_vllm_prompt_tokens 1";
        let expected = [
            "prompt_tokens_total counter cumulative_snapshot *",
            "iteration_tokens_total_count histogram cumulative_snapshot *",
            "ray_vllm_prompt_tokens gauge current_snapshot *",
        ];
        assert_eq!(kinds(page), expected);
    }

    #[test]
    fn the_colours_of_grep_change_nothing() {
        assert_eq!(kinds("\x1b[01;31m\x1b[Kvllm\x1b[m\x1b[K:a 1"), ["a unknown current_snapshot"]);
    }

    #[test]
    fn leaves_out_what_finelog_would_refuse() {
        let page = read_page(format!("vllm:a{{ReplicaId=\"\"}} 1\nvllm:b{{x=\"{}\"}} 1", "x".repeat(4097))).unwrap();
        assert_eq!((page.samples.len(), page.oversized), (1, 1));
        assert!(!page.samples[0].series.attributes_json.contains("ReplicaId"));
        assert!(page.warnings[0].1.starts_with("line 2: `vllm:b` was dropped"));
    }

    #[test]
    fn only_a_malformed_line_of_vllm_fails_the_page() {
        let message = |page: &[u8]| read_page(page).unwrap_err().to_string();
        assert_eq!(message(b"vllm:a 1\n\nvllm:b one\n"), "line 3: expected a value, but found `one`");
        assert_eq!(message(b"vllm:a{m=\"\xe9\"} 1"), "line 1: the text is not UTF-8");
        assert!(message(b"<!doctype html>\n<p>vllm:a</p>").contains("HTML"));
        assert!(message(b"\n").contains("empty"));
        assert!(message(b"# HELP vllm:a\r# TYPE vllm:a gauge\rvllm:a 1\r").contains("carriage return"));
        let page = read_page("HTTP/1.1 200 OK\nserver: uvicorn\n\nvllm:a 1").unwrap();
        assert_eq!(page.samples.len(), 1);
        assert!(page.warnings[0].1.starts_with("line 1: ") && page.warnings[0].1.ends_with("like 1 more"));
    }

    #[test]
    fn a_repeated_series_counts_once() {
        let mut samples = read_page("vllm:a 1\nvllm:a 1\nvllm:b 1\nvllm:b 2").unwrap().samples;
        assert_eq!(remove_repeats(&mut samples).unwrap(), "line 4 gives the series of line 3 another value");
        assert_eq!(samples.iter().map(|sample| sample.line).collect::<Vec<_>>(), [1, 3]);
    }
}
