//! Numbers and names as the evidence gives them.

use finelog_model::time::format_duration;

/// Writes a number without decimals from ten up, and otherwise with at most one, as in `26` or `2.5`.
pub fn amount(value: f64) -> String {
    if value.abs() >= 10.0 { format!("{value:.0}") } else { format!("{}", (value * 10.0).round() / 10.0) }
}

pub fn percent(share: f64) -> String {
    format!("{}%", amount(share * 100.0))
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{} ms", amount(seconds * 1000.0))
}

/// A time that would be rounded to no seconds at all is given in milliseconds.
pub fn seconds(seconds: f64) -> String {
    if seconds > 0.0 && seconds < 0.05 { milliseconds(seconds) } else { format!("{} s", amount(seconds)) }
}

/// Writes a whole number. From five digits up it has commas, so shorter ones can be copied into a flag.
pub fn whole(value: f64) -> String {
    let digits = format!("{value:.0}");
    if digits.len() <= 4 {
        return digits;
    }
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// The next number that a person would choose: a multiple of 8 from 16 up, and one of two digits from 1,000.
pub fn round_up(value: f64) -> f64 {
    (value / grain(value)).ceil() * grain(value)
}

pub fn round_down(value: f64) -> f64 {
    (value / grain(value)).floor() * grain(value)
}

fn grain(value: f64) -> f64 {
    match value {
        1000.0.. => 10_f64.powf(value.log10().floor() - 1.0),
        16.0.. => 8.0,
        _ => 1.0,
    }
}

/// Joins `items` as in `a, b, or c`.
pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>, conjunction: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    match items.as_slice() {
        [first, last] if !first.contains([',', ':']) => format!("{first} {conjunction} {last}"),
        [others @ .., last] if !others.is_empty() => format!("{}, {conjunction} {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Writes a duration rounded to the second, or to the minute from ten minutes up.
pub fn duration(ms: i64) -> String {
    let unit = if ms >= 600_000 { 60_000 } else { 1000 };
    format_duration((ms + unit / 2) / unit * unit)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Names up to three distinct replicas and counts the rest, as in `replicas a, b, c and 2 more`.
pub fn replicas<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const NAMED: usize = 3;
    let names: Vec<&str> = names.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    match names.split_at_checked(NAMED) {
        _ if names.len() == 1 => format!("replica {}", names.concat()),
        Some((named, rest)) if !rest.is_empty() => format!("replicas {} and {} more", named.join(", "), rest.len()),
        _ => format!("replicas {}", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_rounded_for_reading() {
        assert_eq!([amount(9.0), amount(0.26), amount(1234.5678), percent(0.987)], ["9", "0.3", "1235", "99%"]);
        assert_eq!([duration(89_600), duration(3_629_000)], ["1m 30s", "1h"]);
        assert_eq!([whole(8192.0), whole(1_234_567.4)], ["8192", "1,234,567"]);
        assert_eq!(
            [round_up(2.1), round_up(17.0), round_up(123_456.0), round_down(31.0)],
            [3.0, 24.0, 130_000.0, 24.0]
        );
        assert_eq!(
            [list(["a"], "or"), list(["a", "b"], "or"), list(["a", "b", "c"], "or")],
            ["a", "a or b", "a, b, or c"]
        );
        assert_eq!(replicas(["b", "b"]), "replica b");
        assert_eq!(replicas(["e", "d", "c", "b", "a"]), "replicas a, b, c and 2 more");
    }
}
