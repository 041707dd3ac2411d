//! Grafana's variables for the step and the range.

use finelog_model::time::{Step, TimeRange};

use super::cadence;

pub const RATE_INTERVAL: &str = "__rate_interval";

/// `text` with each of the variables replaced, for samples that are `apart_ms`. Any other `$` stays.
pub fn expand(text: &str, range: TimeRange, step: Step, apart_ms: i64) -> String {
    let duration = |ms: i64| if ms % 1000 == 0 { format!("{}s", ms / 1000) } else { format!("{ms}ms") };
    let (window, seconds) = (cadence::rate_interval(step.ms(), apart_ms), ((range.width() + 500) / 1000).max(1));
    let value = |name: &str| match name {
        RATE_INTERVAL => Some(duration(window)),
        "__rate_interval_ms" => Some(window.to_string()),
        "__interval" => Some(duration(step.ms())),
        "__interval_ms" => Some(step.ms().to_string()),
        "__range" => Some(format!("{seconds}s")),
        "__range_s" => Some(seconds.to_string()),
        "__range_ms" => Some(range.width().to_string()),
        _ => None,
    };
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let plain = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(piece.len());
        let (name, rest) =
            piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or(piece.split_at(plain));
        match value(name) {
            Some(value) => expanded.extend([&value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_grafanas_own_variables_are_replaced() {
        let text =
            "[$__rate_interval] ${__interval} $__interval_ms $__range ${__range_s}s $__range_ms \"$1 ${1}$\" $__ranges";
        let expanded = expand(text, TimeRange::new(0, 3_600_400).unwrap(), Step::new(1500).unwrap(), 15_000);
        assert_eq!(expanded, "[60s] 1500ms 1500 3600s 3600s 3600400 \"$1 ${1}$\" $__ranges");
    }
}
