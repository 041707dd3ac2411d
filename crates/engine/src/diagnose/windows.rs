//! Sums up one producer's samples in its replica's windows, and notes the breaks between them.

use finelog_model::series::SampleType;
use finelog_model::time::TimeRange;
use finelog_series::{Sample, Stretch, Stretches, Track};
use finelog_vllm::diagnosis::{Break, Increase, Level, Replica, Signal};

use super::clock::Clock;
use super::evidence::OF_EVENTS;

pub const GAP_BUCKETS: &str = "inter_token_latency_seconds_bucket";

/// What one producer's tracks show. Each entry of a list begins with the number of its window.
#[derive(Default)]
pub struct Cut {
    levels: Vec<(Signal, Vec<(usize, Level)>)>,
    increases: Vec<(Signal, Vec<(usize, Increase)>)>,
    /// By the bucket's bound.
    gaps: Vec<(f64, Vec<(usize, Increase)>)>,
    /// The last values of a histogram's count and sum.
    lifetime: Vec<(Signal, Increase)>,
    breaks: Vec<Break>,
    is_through_ray: bool,
}

impl Cut {
    pub fn new(tracks: &[Track], range: TimeRange, clock: &Clock) -> Self {
        let (mut cut, mut shared) = (Self::default(), None);
        for track in tracks {
            let signal = Signal::of(&track.series);
            match (signal, track.series.le) {
                (Some(signal), _) if signal.is_gauge() => cut.levels.push((signal, levels(track, range, clock))),
                (Some(signal), _) => cut.increases.push((signal, increases(track, range, clock, &mut shared))),
                (None, Some(le)) => cut.gaps.push((le, increases(track, range, clock, &mut shared))),
                (None, None) => {}
            }
            let Some(signal) = signal else { continue };
            cut.is_through_ray = !track.series.label("WorkerId").is_empty();
            if let (SampleType::Component, Some(last)) = (track.series.sample_type, track.within(range).last()) {
                let (amount, to) = (track.values[last], track.times[last]);
                cut.lifetime.push((signal, Increase { amount, from: to, to }));
            }
            if OF_EVENTS.contains(&signal) {
                let breaks = track.samples().filter(|sample| range.contains(sample.time)).filter_map(|sample| {
                    let counter_fell = track.series.sample_type == SampleType::Counter && sample.delta.is_none();
                    Some(Break { from: sample.previous_time?, to: sample.time, counter_fell })
                });
                cut.breaks.extend(breaks.filter(|each| each.counter_fell || each.to - each.from >= clock.scale.gap_ms));
            }
        }
        cut
    }

    /// `replica` has the windows of the clock that this was cut by.
    pub fn add_to(mut self, replica: &mut Replica) {
        let windows = &mut replica.windows;
        for (signal, levels) in self.levels {
            for (number, level) in levels {
                windows[number].add_level(signal, level);
                windows[number].is_through_ray |= self.is_through_ray;
            }
        }
        for (signal, increases) in self.increases {
            for (number, increase) in increases {
                windows[number].add_increase(signal, increase);
                windows[number].is_through_ray |= self.is_through_ray;
            }
        }
        for (le, increases) in self.gaps {
            increases.into_iter().for_each(|(number, increase)| windows[number].add_gaps(le, increase.amount));
        }
        for (signal, total) in self.lifetime {
            replica.lifetime.add_increase(signal, total);
            replica.lifetime.is_through_ray |= self.is_through_ray;
        }
        replica.breaks.append(&mut self.breaks);
    }
}

fn levels(track: &Track, range: TimeRange, clock: &Clock) -> Vec<(usize, Level)> {
    let (mut levels, mut positions, mut latest) = (Vec::with_capacity(clock.len()), track.within(range), 0);
    while !positions.is_empty() {
        let (number, end) = clock.window_of(track.times[positions.start], &mut latest);
        let count = track.times[positions.clone()].iter().take_while(|time| **time < end).count();
        let values = &track.values[positions.start..][..count];
        let above_zero = values.iter().filter(|value| **value > 0.0).count() as f64;
        let (mean, max) = (values.iter().sum::<f64>() / count as f64, values.iter().copied().fold(f64::MIN, f64::max));
        levels.push((number, Level { samples: count as f64, above_zero, mean, max }));
        positions.start += count;
    }
    levels
}

/// A window can have several entries. `shared` has the stretches of the track before, which often fit this one.
fn increases(track: &Track, range: TimeRange, clock: &Clock, shared: &mut Option<Stretches>) -> Vec<(usize, Increase)> {
    let mut latest = 0;
    if !matches!(track.series.sample_type, SampleType::Counter | SampleType::Component) {
        let increase = |sample: Sample| {
            let (from, to) = (sample.previous_time.unwrap_or(sample.time), sample.time);
            Some((clock.window_of(to, &mut latest).0, Increase { amount: sample.delta?, from, to }))
        };
        return track.samples().filter(|sample| range.contains(sample.time)).filter_map(increase).collect();
    }
    shared.take_if(|stretches| !stretches.fits(track));
    let step_of = |time| {
        let (number, end) = clock.window_of(time, &mut latest);
        (number as i64, end)
    };
    let stretches = shared.get_or_insert_with(|| Stretches::in_steps(track, range, step_of));
    let increase = |stretch: &Stretch| {
        let (from, to) = (track.times[stretch.before], track.times[stretch.last]);
        (stretch.step as usize, Increase { amount: stretch.delta(track), from, to })
    };
    stretches.all.iter().map(increase).collect()
}
