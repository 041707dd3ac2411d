//! The windows in which a symptom shows, once it lasts long enough to be more than noise.

use itertools::Itertools;

use super::observations::{Observations, Replica};
use super::window::Window;
use super::{Finding, Urgency, wording};

/// How long a symptom must last on a replica. Meeting one of the two is enough.
#[derive(Clone, Copy)]
pub struct Persistence {
    /// The share of a replica's busy windows that must show the symptom. One window is enough only if the replica has
    /// no more than three busy ones.
    pub share: f64,
    pub unbroken_ms: i64,
}

pub const SUSTAINED: Persistence = Persistence { share: 0.1, unbroken_ms: 180_000 };

/// A symptom is critical if it fills at least this share of the busy time.
const CRITICAL_SHARE: f64 = 0.5;

pub struct Spell<'a> {
    /// The windows that show the symptom, each with its replica. There is at least one.
    windows: Vec<(&'a Replica, &'a Window)>,
    /// The share of the affected replicas' busy windows that show the symptom.
    share: f64,
    all: Window,
}

impl<'a> Spell<'a> {
    /// `windows` come replica by replica. Without any there is no spell.
    pub fn new(windows: Vec<(&'a Replica, &'a Window)>) -> Option<Self> {
        let busy = |own: &[(&Replica, &Window)]| {
            own[0].0.windows.iter().filter(|window| window.is_busy()).count().max(own.len())
        };
        let busy: usize = windows.chunk_by(|a, b| std::ptr::eq(a.0, b.0)).map(busy).sum();
        let all = Window::of_all(windows.iter().map(|(_, window)| *window));
        (!windows.is_empty()).then(|| Self { share: windows.len() as f64 / busy as f64, windows, all })
    }

    pub fn lasting(
        persistence: Persistence,
        job: &'a Observations,
        mut shows: impl FnMut(&'a Replica, &'a Window) -> bool,
    ) -> Option<Self> {
        let mut windows = Vec::new();
        for replica in &job.replicas {
            let showing: Vec<&Window> = replica.windows.iter().filter(|window| shows(replica, window)).collect();
            let busy = replica.windows.iter().filter(|window| window.is_busy()).count().max(showing.len());
            let often = showing.len() as f64 >= persistence.share * busy as f64 && (showing.len() >= 2 || busy <= 3);
            let (from, to) = longest(stretches(showing.iter().copied()));
            if often || to - from >= persistence.unbroken_ms {
                windows.extend(showing.into_iter().map(|window| (replica, window)));
            }
        }
        Self::new(windows)
    }

    pub fn windows(&self) -> impl Iterator<Item = (&'a Replica, &'a Window)> + '_ {
        self.windows.iter().copied()
    }

    /// The spell's windows as one. Its gauges are levels per replica, and its counters are totals.
    pub fn all(&self) -> &Window {
        &self.all
    }

    /// Says on which replicas and for how long the symptom showed, in words that end a sentence.
    pub fn extent(&self) -> String {
        let replicas = wording::replicas(self.windows().map(|(replica, _)| replica.name.as_str()));
        let spells = match self.stretches().len() {
            1 => String::new(),
            number => format!(", in {number} spells"),
        };
        format!("for {} of the busy time of {replicas}{spells}", wording::percent(self.share))
    }

    /// The finding whose evidence is `facts` followed by the spell's extent.
    pub fn found(&self, facts: &str, advice: impl Into<String>) -> Finding {
        let source = if self.all.is_logged { " From the log's status lines." } else { "" };
        let during = longest(self.stretches());
        let windows = self.windows().map(|(replica, window)| (replica.name.as_str(), (window.from, window.to)));
        Finding {
            severity: if self.share >= CRITICAL_SHARE { Urgency::Critical } else { Urgency::Warning },
            during,
            replicas: within(during, windows),
            evidence: format!("{facts}, {}.{source}", self.extent()),
            advice: advice.into(),
        }
    }

    fn stretches(&self) -> Vec<(i64, i64)> {
        stretches(self.windows().map(|(_, window)| window))
    }
}

/// The unbroken stretches of time that `windows` cover.
pub fn stretches<'a>(windows: impl Iterator<Item = &'a Window>) -> Vec<(i64, i64)> {
    let mut spans: Vec<(i64, i64)> = windows.map(|window| (window.from, window.to)).collect();
    spans.sort_unstable();
    spans.dedup_by(|next, open| {
        let joins = next.0 <= open.1;
        if joins {
            open.1 = open.1.max(next.1);
        }
        joins
    });
    spans
}

/// The replicas that have one of `events` in the time `during`.
pub fn within<'a>(during: (i64, i64), events: impl IntoIterator<Item = super::Event<'a>>) -> Vec<String> {
    let then = events.into_iter().filter(|(_, (from, to))| *from < during.1 && during.0 < *to);
    then.map(|(name, _)| name).sorted().dedup().map(String::from).collect()
}

pub fn longest(spans: impl IntoIterator<Item = (i64, i64)>) -> (i64, i64) {
    spans.into_iter().max_by_key(|(from, to)| to - from).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn judged(busy_minutes: i64, showing: &[i64]) -> Option<Finding> {
        let job = serve_for(busy_minutes, 1, |_, _, _| {});
        Spell::lasting(SUSTAINED, &job, |_, window| showing.contains(&(window.from / MINUTE)))
            .map(|spell| spell.found("", ""))
    }

    #[test]
    fn a_lone_window_is_noise_unless_there_are_hardly_any_others() {
        assert_eq!(judged(4, &[1]), None);
        assert!(judged(3, &[1]).is_some());
    }

    #[test]
    fn a_symptom_counts_if_it_is_frequent_or_unbroken() {
        assert!(judged(20, &[3, 9]).is_some());
        assert_eq!(judged(21, &[3, 9]), None);
        assert_eq!(judged(600, &[3, 4, 9]), None);
        assert_eq!(judged(600, &[1, 7, 8, 9, 20]).unwrap().during, (7 * MINUTE, 10 * MINUTE));
    }

    #[test]
    fn it_is_critical_from_half_of_the_time() {
        assert_eq!(judged(6, &[0, 1]).unwrap().severity, Urgency::Warning);
        assert_eq!(judged(6, &[0, 1, 2]).unwrap().severity, Urgency::Critical);
    }
}
