//! Sums up a replica's samples in windows of time, and notes the breaks between them.

use finelog_model::series::SampleType;
use finelog_model::time::TimeRange;
use finelog_series::{Sample, Stretch, Stretches, Track};
use finelog_vllm::diagnosis::{Break, Increase, Level, Signal, Window};

use super::evidence::{OF_EVENTS, Scale};

pub const GAP_BUCKETS: &str = "inter_token_latency_seconds_bucket";

/// What one producer's tracks show. Each entry of a list begins with the start of its window, and they are in order.
#[derive(Default)]
pub struct Cut {
    levels: Vec<(Signal, Vec<(i64, Level)>)>,
    amounts: Vec<(Signal, Vec<(i64, Amount)>)>,
    /// By the bucket's bound.
    gaps: Vec<(f64, Vec<(i64, Amount)>)>,
    breaks: Vec<Break>,
}

/// A sum of deltas, and the times of the samples before the first and at the last.
#[derive(Clone, Copy)]
struct Amount {
    sum: f64,
    from: i64,
    to: i64,
}

pub fn cut(tracks: &[Track], range: TimeRange, scale: Scale) -> Cut {
    let (mut cut, mut shared) = (Cut::default(), None);
    for track in tracks {
        let signal = Signal::ALL.iter().find(|(_, metric)| *metric == track.series.name).map(|(signal, _)| *signal);
        match (signal, track.series.le) {
            (Some(signal), _) if signal.is_gauge() => cut.levels.push((signal, levels(track, range, scale))),
            (Some(signal), _) => cut.amounts.push((signal, amounts(track, range, scale, &mut shared))),
            (None, Some(le)) => cut.gaps.push((le, amounts(track, range, scale, &mut shared))),
            (None, None) => {}
        }
        if signal.is_some_and(|signal| OF_EVENTS.contains(&signal)) {
            let breaks = track.samples().filter(|sample| range.contains(sample.time)).filter_map(|sample| {
                let counter_fell = track.series.sample_type == SampleType::Counter && sample.delta.is_none();
                Some(Break { from: sample.previous_time?, to: sample.time, counter_fell })
            });
            cut.breaks.extend(breaks.filter(|each| each.counter_fell || each.to - each.from >= scale.gap_ms));
        }
    }
    cut
}

fn levels(track: &Track, range: TimeRange, scale: Scale) -> Vec<(i64, Level)> {
    let mut levels: Vec<(i64, Level)> = Vec::new();
    let mut positions = track.within(range);
    while !positions.is_empty() {
        let (start, end) = range.step_of(track.times[positions.start], Some(scale.window));
        let count = track.times[positions.clone()].iter().take_while(|time| **time < end).count();
        let values = &track.values[positions.start..][..count];
        let above_zero = values.iter().filter(|value| **value > 0.0).count() as f64;
        let (mean, max) = (values.iter().sum::<f64>() / count as f64, values.iter().copied().fold(f64::MIN, f64::max));
        levels.push((start, Level { samples: count as f64, above_zero, mean, max }));
        positions.start += count;
    }
    levels
}

/// A window can have several entries. `shared` has the stretches of the track before, which often fit this one.
fn amounts(track: &Track, range: TimeRange, scale: Scale, shared: &mut Option<Stretches>) -> Vec<(i64, Amount)> {
    if !matches!(track.series.sample_type, SampleType::Counter | SampleType::Component) {
        let amount = |sample: Sample| {
            let (from, to) = (sample.previous_time.unwrap_or(sample.time), sample.time);
            Some((scale.window.floor(to), Amount { sum: sample.delta?, from, to }))
        };
        return track.samples().filter(|sample| range.contains(sample.time)).filter_map(amount).collect();
    }
    shared.take_if(|stretches| !stretches.fits(track));
    let stretches = shared.get_or_insert_with(|| Stretches::of(track, range, Some(scale.window)));
    let amount = |stretch: &Stretch| {
        (
            stretch.step,
            Amount { sum: stretch.delta(track), from: track.times[stretch.before], to: track.times[stretch.last] },
        )
    };
    stretches.all.iter().map(amount).collect()
}

/// All that one replica's producers show.
#[derive(Default)]
pub struct Windows {
    /// In order.
    windows: Vec<Sums>,
    breaks: Vec<Break>,
}

#[derive(Default)]
struct Sums {
    start: i64,
    levels: Vec<(Signal, Level)>,
    amounts: Vec<(Signal, Amount)>,
    gaps: Vec<(f64, f64)>,
}

impl Windows {
    /// Returns how many windows are new.
    pub fn add(&mut self, mut cut: Cut) -> usize {
        let before = self.windows.len();
        for (signal, levels) in cut.levels {
            self.each(levels, |window, level| join(&mut window.levels, signal, level, pool));
        }
        for (signal, amounts) in cut.amounts {
            let add =
                |a: Amount, b: Amount| Amount { sum: a.sum + b.sum, from: a.from.min(b.from), to: a.to.max(b.to) };
            self.each(amounts, |window, amount| join(&mut window.amounts, signal, amount, add));
        }
        for (le, amounts) in cut.gaps {
            self.each(amounts, |window, amount| join(&mut window.gaps, le, amount.sum, |a, b| a + b));
        }
        self.breaks.append(&mut cut.breaks);
        self.windows.len() - before
    }

    /// Shows `add` each entry with its window. They are in order, so the search goes on from the last one.
    fn each<T>(&mut self, entries: Vec<(i64, T)>, add: impl Fn(&mut Sums, T)) {
        let mut position = 0;
        for (start, entry) in entries {
            position += self.windows[position..].iter().take_while(|window| window.start < start).count();
            if self.windows.get(position).is_none_or(|window| window.start != start) {
                self.windows.insert(position, Sums { start, ..Sums::default() });
            }
            add(&mut self.windows[position], entry);
        }
    }

    pub fn finish(self, window_ms: i64) -> (Vec<Window>, Vec<Break>) {
        let increase = |(signal, Amount { sum, from, to })| {
            (signal, Increase { amount: sum, seconds: (to - from) as f64 / 1000.0 })
        };
        let window = |Sums { start, levels, amounts, gaps }| Window {
            from: start,
            to: start + window_ms,
            levels,
            increases: amounts.into_iter().map(increase).collect(),
            gap_buckets: gaps,
        };
        (self.windows.into_iter().map(window).collect(), self.breaks)
    }
}

fn join<K: PartialEq, V: Copy>(entries: &mut Vec<(K, V)>, key: K, value: V, add: impl Fn(V, V) -> V) {
    match entries.iter_mut().rfind(|(known, _)| *known == key) {
        Some((_, known)) => *known = add(*known, value),
        None => entries.push((key, value)),
    }
}

fn pool(a: Level, b: Level) -> Level {
    let samples = a.samples + b.samples;
    let mean = (a.mean * a.samples + b.mean * b.samples) / samples;
    Level { samples, above_zero: a.above_zero + b.above_zero, mean, max: a.max.max(b.max) }
}
