//! A replica's time from one start to the next, in which its settings do not change.

use finelog_model::time::SCRAPE_SPREAD_MS;

use super::observations::Replica;
use super::signal::Signal;
use super::window::Window;
use crate::settings::{ADAPTERS_IN_USE, MAX_LORAS, MAX_NUM_SEQS, Setting, Source};

/// A setting, and the times of the first and the last row that gave it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SeenSetting {
    pub setting: Setting,
    pub source: Source,
    pub first: i64,
    pub last: i64,
}

#[derive(Clone, Copy)]
pub struct Life<'a> {
    pub replica: &'a Replica,
    /// There is at least one.
    pub windows: &'a [Window],
    /// The most requests that a scrape found running.
    pub most_running: f64,
    /// A setting that was last seen before this belongs to an earlier life.
    start: i64,
}

impl<'a> Life<'a> {
    pub fn all(replica: &'a Replica) -> Vec<Self> {
        let scraped = replica.restarts().into_iter().map(|time| time - SCRAPE_SPREAD_MS);
        let mut starts: Vec<i64> = scraped.chain(replica.logged_starts()).chain([i64::MIN]).collect();
        starts.sort_unstable();
        let start = |window: &Window| starts[starts.partition_point(|start| *start <= window.to) - 1];
        let life = |windows: &'a [Window]| {
            let most_running = windows.iter().map(|window| window.peak(Signal::Running)).fold(0.0, f64::max);
            Self { replica, windows, most_running, start: start(&windows[0]) }
        };
        replica.windows.chunk_by(|a, b| start(a) == start(b)).map(life).collect()
    }

    fn seen(&self, name: &str) -> impl Iterator<Item = &'a SeenSetting> + Clone {
        let (start, end) = (self.start, self.windows.last().map_or(i64::MIN, |last| last.to + SCRAPE_SPREAD_MS));
        let own = self.replica.settings.iter();
        own.filter(move |seen| seen.setting.name == name && seen.first <= end && seen.last >= start)
    }

    /// The newest value from the best source. It is unknown if two such values were given for one time.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        let own = self.seen(name);
        let rank = |seen: &SeenSetting| (seen.source, seen.first);
        let best = own.clone().max_by_key(|seen| rank(seen))?;
        let mut equals = own.filter(|seen| rank(seen) == rank(best));
        equals.all(|seen| seen.setting == best.setting).then_some(best.setting.value.as_str())
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.setting(name)?.parse().ok()
    }

    /// `max_num_seqs`, unless the scrapes contradict it.
    pub fn batch_limit(&self) -> Option<f64> {
        self.number(MAX_NUM_SEQS).filter(|limit| *limit >= self.most_running)
    }

    /// `max_loras`, if the engine is known to serve adapters.
    pub fn adapter_slots(&self) -> Option<f64> {
        self.number(MAX_LORAS).filter(|slots| *slots > 0.0)
    }

    /// Whether so many running requests can have taken every adapter slot. Each adapter in a slot has at least one.
    pub fn can_fill_slots(&self, running: f64) -> bool {
        let named = self.seen(ADAPTERS_IN_USE).filter_map(|seen| seen.setting.value.parse().ok()).reduce(f64::max);
        self.adapter_slots().is_some_and(|slots| running.min(named.unwrap_or(f64::INFINITY)) >= slots)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::observations::Break;
    use super::*;

    fn limits(seen: &[(&str, Source, i64, i64)]) -> Vec<Option<f64>> {
        let mut job = serve(1, |_, _, _| {});
        job.replicas[0].breaks.push(Break { from: 9 * MINUTE, to: 10 * MINUTE, counter_fell: true });
        for &(text, source, first, last) in seen {
            let (setting, first, last) = (Setting::parse(text).unwrap(), first * MINUTE, last * MINUTE);
            job.replicas[0].settings.push(SeenSetting { setting, source, first, last });
        }
        Life::all(&job.replicas[0]).iter().map(Life::batch_limit).collect()
    }

    #[test]
    fn a_setting_holds_until_a_restart() {
        assert_eq!(limits(&[("max_num_seqs=32", Source::Log, 0, 0)]), [Some(32.0), None]);
        let changed = [("max_num_seqs=32", Source::Log, 0, 9), ("max_num_seqs=64", Source::Log, 10, 20)];
        assert_eq!(limits(&changed), [Some(32.0), Some(64.0)]);
    }

    #[test]
    fn a_flag_wins_and_a_contradiction_leaves_nothing() {
        let flag = ("max_num_seqs=32", Source::Flag, 0, 20);
        assert_eq!(limits(&[flag, ("max_num_seqs=64", Source::Log, 1, 20)]), [Some(32.0); 2]);
        assert_eq!(limits(&[flag, ("max_num_seqs=64", Source::Flag, 0, 20)]), [None; 2]);
        assert_eq!(limits(&[("max_num_seqs=19", Source::Flag, 0, 20)]), [None; 2]);
    }
}
