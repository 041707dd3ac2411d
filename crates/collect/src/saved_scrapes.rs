//! Gives saved scrapes their times, and puts them in order.

use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_model::time::{MAX_TIME_MS, SCRAPE_SPREAD_MS, format_time};
use foldhash::HashSet;
use itertools::Itertools;

use super::scrape::{Kept, Page, Sample, Scrape, remove_repeats};

#[derive(Debug)]
pub struct SavedScrape {
    pub file: String,
    pub scrape: Scrape,
    /// Whether its time is only the file's modification time.
    pub guessed: bool,
}

/// What is known of a file's time, apart from its content.
#[derive(Debug, Clone, Copy)]
pub struct FileTimes {
    /// The time that the user gave after `@`.
    pub given_ms: Option<i64>,
    /// The time in the file's name.
    pub named_ms: Option<i64>,
    pub modified_ms: i64,
}

/// The scrapes in one file. Their time is the given one, else the samples' own, else the name's, else that of the
/// file's modification.
pub fn date(
    file: &str,
    page: Page,
    FileTimes { given_ms, named_ms, modified_ms }: FileTimes,
) -> Result<Vec<SavedScrape>> {
    let Page { mut samples, mut kept, mut oversized, .. } = page;
    if given_ms.is_some() {
        samples.iter_mut().chain(&mut kept.samples).for_each(|sample| sample.timestamp_ms = None);
    }
    let is_no_time = |sample: &&Sample| sample.timestamp_ms.is_some_and(|ms| !(1..MAX_TIME_MS).contains(&ms));
    if let Some(sample) = samples.iter().chain(&kept.samples).find(is_no_time) {
        return Err(Error::invalid(format!(
            "line {}: the timestamp is not a time: write epoch milliseconds or seconds, or give the file a time as FILE@TIME",
            sample.line
        )));
    }
    // Kept samples give the scrapes their times only in a file that has none of vLLM's.
    let has_only_kept = samples.is_empty();
    if has_only_kept {
        samples = std::mem::take(&mut kept.samples);
    }
    let own_times: Vec<i64> = samples.iter().filter_map(|sample| sample.timestamp_ms).collect();
    let guessed = given_ms.is_none() && own_times.is_empty() && named_ms.is_none();
    let default_ms = given_ms.or(own_times.into_iter().max()).or(named_ms).unwrap_or(modified_ms);
    let time = |sample: &Sample| sample.timestamp_ms.unwrap_or(default_ms);
    samples.sort_by_key(time);

    // Samples of one scrape can have different times, so the next begins only when a series comes again.
    let (mut scrapes, mut current_series) = (Vec::<Scrape>::new(), HashSet::default());
    for (time_ms, moment) in &samples.into_iter().chunk_by(time) {
        let mut samples = moment.collect();
        if let Some(conflict) = remove_repeats(&mut samples) {
            return Err(Error::invalid(format!("{conflict}, at the same time: save each scrape in its own file")));
        }
        if scrapes.is_empty() || samples.iter().any(|sample| current_series.contains(&sample.series)) {
            current_series.clear();
            scrapes.push(Scrape { time_ms, oversized: std::mem::take(&mut oversized), ..Scrape::default() });
        }
        current_series.extend(samples.iter().map(|sample| Arc::clone(&sample.series)));
        if let Some(scrape) = scrapes.last_mut() {
            scrape.samples.extend(samples);
        }
    }
    if scrapes.is_empty() {
        // An empty scrape is kept, because it shows that the series of later scrapes began at zero.
        scrapes.push(Scrape { time_ms: default_ms, oversized, ..Scrape::default() });
    }
    for scrape in &mut scrapes {
        let samples = if has_only_kept { std::mem::take(&mut scrape.samples) } else { Vec::new() };
        scrape.kept = Kept { samples, is_complete: kept.is_complete };
    }
    for sample in kept.samples {
        // A scrape's time is that of its first sample of vLLM's, which a kept one may precede by a little.
        let begun = scrapes.partition_point(|scrape| scrape.time_ms <= time(&sample) + SCRAPE_SPREAD_MS);
        if let Some(scrape) = scrapes.get_mut(begun.saturating_sub(1)) {
            scrape.kept.samples.push(sample);
        }
    }
    Ok(scrapes.into_iter().map(|scrape| SavedScrape { file: file.to_owned(), scrape, guessed }).collect())
}

/// Sorts the scrapes by time and removes duplicates. Returns a warning if their modification times are so close that
/// the files were probably copied.
pub fn order(scrapes: &mut Vec<SavedScrape>) -> Result<Option<String>> {
    scrapes.sort_by_key(|saved| saved.scrape.time_ms);
    scrapes.dedup_by(|a, b| a.scrape.time_ms == b.scrape.time_ms && values(a).eq(values(b)));
    let mut warning = None;
    for (a, b) in scrapes.iter().tuple_windows() {
        let (gap_ms, files) = (b.scrape.time_ms - a.scrape.time_ms, format!("{} and {}", a.file, b.file));
        if gap_ms == 0 {
            return Err(Error::invalid(format!(
                "{files} are different scrapes with the same time, {}: give each its own as FILE@TIME, \
                 or import them with different --replica if they are of different endpoints",
                format_time(a.scrape.time_ms)
            )));
        }
        if a.guessed && b.guessed && gap_ms < SCRAPE_SPREAD_MS {
            warning.get_or_insert(format!(
                "{files} were modified only {gap_ms} ms apart: if they were copied, their order and rates are wrong, \
                 so import them afresh as FILE@TIME"
            ));
        }
    }
    Ok(warning)
}

fn values(saved: &SavedScrape) -> impl Iterator<Item = impl PartialEq> {
    let samples = saved.scrape.samples.iter().chain(&saved.scrape.kept.samples);
    samples.map(|sample| (&sample.series, sample.value.to_bits(), sample.timestamp_ms))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrape::read_keeping;

    fn dated(text: &str, given_ms: Option<i64>, modified_ms: i64) -> Result<Vec<SavedScrape>> {
        date("file", read_keeping(text, &["k"])?, FileTimes { given_ms, named_ms: None, modified_ms })
    }

    fn times_and_sizes(scrapes: &[SavedScrape]) -> Vec<(i64, usize)> {
        scrapes.iter().map(|saved| (saved.scrape.time_ms, saved.scrape.samples.len())).collect()
    }

    #[test]
    fn a_given_time_beats_the_files_own_which_beat_its_modification() {
        assert_eq!(times_and_sizes(&dated("vllm:a 1 20", Some(10), 30).unwrap()), [(10, 1)]);
        assert_eq!(times_and_sizes(&dated("vllm:a 1 20\nvllm:b 1", None, 30).unwrap()), [(20, 2)]);
        assert_eq!(times_and_sizes(&dated("vllm:a 1", None, 30).unwrap()), [(30, 1)]);
        assert!(
            dated("vllm:a 1\nvllm:b 1 NaN", None, 30).unwrap_err().to_string().starts_with("line 2: the timestamp")
        );
    }

    #[test]
    fn a_file_with_timestamps_can_hold_several_scrapes() {
        let text = "vllm:a 1 1000\nvllm:a 2 20000\nvllm:b 1 4000\nvllm:c 1 20000";
        assert_eq!(times_and_sizes(&dated(text, None, 0).unwrap()), [(1000, 2), (20_000, 2)]);
        assert!(dated("vllm:a 1\nvllm:a 2", None, 0).unwrap_err().to_string().contains("its own file"));
    }

    #[test]
    fn kept_samples_date_a_file_only_if_it_has_none_of_vllms() {
        let shape = |text| {
            let scrapes = dated(text, None, 30).unwrap().into_iter().map(|saved| saved.scrape);
            scrapes.map(|scrape| (scrape.time_ms, scrape.samples.len(), scrape.kept.samples.len())).collect_vec()
        };
        assert_eq!(shape("vllm:a 1\nk 1 20"), [(30, 1, 1)]);
        assert_eq!(shape("k 1 5000\nk 2 9000"), [(5000, 0, 1), (9000, 0, 1)]);
        assert_eq!(shape("vllm:a 1 5000\nvllm:a 2 9000\nk 1 10\nk 1 8999"), [(5000, 1, 1), (9000, 1, 1)]);
    }

    #[test]
    fn scrapes_are_ordered_by_time_and_a_tie_is_refused() {
        let files =
            |files: &[(&str, i64)]| files.iter().flat_map(|(text, ms)| dated(text, None, *ms).unwrap()).collect_vec();
        let mut scrapes = files(&[("vllm:a 2", 9000), ("vllm:a 1", 5000), ("vllm:a 1", 5000)]);
        assert_eq!(order(&mut scrapes).unwrap(), None);
        assert_eq!(times_and_sizes(&scrapes), [(5000, 1), (9000, 1)]);
        assert!(order(&mut files(&[("vllm:a 1", 5), ("vllm:a 2", 6)])).unwrap().unwrap().contains("1 ms apart"));
        assert!(order(&mut files(&[("vllm:a 1", 5), ("vllm:a 2", 5)])).unwrap_err().to_string().contains("FILE@TIME"));
    }
}
