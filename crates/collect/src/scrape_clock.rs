//! Gives one endpoint's scrapes times that rise, even if the machine's clock is set back.
//!
//! Readers order samples by time. Scrapes that were stamped between earlier ones would look like resets of every
//! counter, and their work would be counted many times.

use std::time::Instant;

use finelog_model::time::{format_duration, now_ms};

use super::report::{Reporter, Trouble};

/// A smaller correction of the clock is followed, since it hardly changes a rate.
const TOLERANCE_MS: i64 = 1000;

pub struct ScrapeClock {
    started: Instant,
    /// The last stamp, and how long after `started` it was made.
    last: Option<(i64, i64)>,
    is_ahead: bool,
    trouble: Trouble,
}

impl ScrapeClock {
    pub fn new(reporter: Reporter) -> Self {
        Self { started: Instant::now(), last: None, is_ahead: false, trouble: Trouble::new(reporter) }
    }

    pub fn now_ms(&mut self) -> i64 {
        self.stamp(now_ms(), self.started.elapsed().as_millis() as i64)
    }

    fn stamp(&mut self, wall_ms: i64, elapsed_ms: i64) -> i64 {
        let (last_ms, last_elapsed_ms) = self.last.unwrap_or((wall_ms - 1, elapsed_ms));
        let steady_ms = last_ms + elapsed_ms - last_elapsed_ms;
        let lag_ms = steady_ms - wall_ms;
        let was_ahead = std::mem::replace(&mut self.is_ahead, lag_ms > TOLERANCE_MS);
        if !self.is_ahead {
            self.trouble.clear("scrapes follow this machine's clock again");
        } else if !was_ahead {
            self.trouble.raise(format!(
                "this machine's clock was set back by {}, so scrapes are stamped that much ahead of it to keep their \
                 order: to follow the clock, start collect again with another --replica",
                format_duration((lag_ms + 500) / 1000 * 1000)
            ));
        }
        let stamp_ms = if self.is_ahead { steady_ms } else { wall_ms }.max(last_ms + 1);
        self.last = Some((stamp_ms, elapsed_ms));
        stamp_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stamps and the messages, for scrapes 15 s apart at which the machine's clock shows these seconds.
    fn run<const N: usize>(seconds: [f64; N]) -> (Vec<i64>, Vec<String>) {
        let (reporter, messages) = Reporter::recording();
        let mut clock = ScrapeClock::new(reporter);
        let stamps = (0..).zip(seconds).map(|(nth, second)| clock.stamp((second * 1000.0) as i64, nth * 15_000));
        (stamps.collect(), messages.try_iter().collect())
    }

    #[test]
    fn scrapes_keep_their_pace_when_the_clock_is_set_back() {
        let (stamps, messages) = run([200.0, 215.0, 130.0, 145.0, 260.0]);
        assert_eq!(stamps, [200_000, 215_000, 230_000, 245_000, 260_000]);
        assert_eq!(messages.len(), 2);
        assert!(messages[0].contains("set back by 1m 40s") && messages[1].contains("again"));
    }

    #[test]
    fn a_small_correction_and_a_leap_ahead_are_followed() {
        assert_eq!(run([200.0, 214.5, 900.0]), (vec![200_000, 214_500, 900_000], vec![]));
    }
}
