//! What a number measures, and how it is written for reading.

use std::collections::HashMap;

use arrow::datatypes::Field;

const SIGNIFICANT_DIGITS: i32 = 3;

/// The keys of a column's metadata that hold [`Unit::grafana_id`], and what to call the column on a screen.
pub const UNIT_KEY: &str = "unit";
pub const TITLE_KEY: &str = "title";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Bytes,
    /// A share, from 0 to 1.
    Ratio,
    /// A share, from 0 to 100.
    Percent,
    Watts,
    Celsius,
    /// A number of the named things, in the plural.
    Count(&'static str),
    BytesPerSecond,
    /// So many of the named things a second. The name is empty if it is not known.
    PerSecond(&'static str),
}

impl Unit {
    /// The unit of a rate of this.
    pub fn per_second(unit: Option<Self>) -> Self {
        match unit {
            Some(Self::Bytes) => Self::BytesPerSecond,
            Some(Self::Count(things)) => Self::PerSecond(things),
            _ => Self::PerSecond(""),
        }
    }

    pub fn grafana_id(self) -> String {
        match self {
            Self::Seconds => "s".into(),
            Self::Bytes => "bytes".into(),
            Self::Ratio => "percentunit".into(),
            Self::Percent => "percent".into(),
            Self::Watts => "watt".into(),
            Self::Celsius => "celsius".into(),
            Self::Count(_) => "short".into(),
            Self::BytesPerSecond => "Bps".into(),
            Self::PerSecond("FLOP") => "flops".into(),
            Self::PerSecond(things) => format!("count:{things}/s"),
        }
    }

    /// The unit of the bare number, as a table's heading names it.
    pub fn name(self) -> String {
        match self {
            Self::Seconds => "seconds".into(),
            Self::Bytes => "bytes".into(),
            Self::Ratio => "ratio".into(),
            Self::Percent => "percent".into(),
            Self::Watts => "watts".into(),
            Self::Celsius => "degrees Celsius".into(),
            Self::Count(things) => things.into(),
            Self::BytesPerSecond => "bytes/s".into(),
            Self::PerSecond("") => "per second".into(),
            Self::PerSecond(things) => format!("{things}/s"),
        }
    }

    /// `value` rounded for reading, as in `39.7 s`, `12.5 ms`, `87%` or `1,204 tokens/s`. A count is the bare number.
    pub fn write(self, value: f64) -> String {
        match self {
            Self::Seconds if value != 0.0 && value.abs() < 0.9995 => format!("{} ms", rounded(value * 1000.0)),
            Self::Seconds => format!("{} s", rounded(value)),
            Self::Ratio => format!("{}%", rounded(value * 100.0)),
            Self::Count(_) => rounded(value),
            _ => format!("{} {}", rounded(value), self.name()),
        }
    }
}

/// Writes `value` with three significant digits, or with all the digits before its point.
pub fn rounded(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return (value + 0.0).to_string();
    }
    let decimals = (SIGNIFICANT_DIGITS - 1 - value.abs().log10().floor() as i32).clamp(0, 12) as usize;
    let text = format!("{:.decimals$}", value.abs());
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let mut written = String::from(if value < 0.0 { "-" } else { "" });
    for (position, digit) in whole.char_indices() {
        if position > 0 && (whole.len() - position) % 3 == 0 {
            written.push(',');
        }
        written.push(digit);
    }
    match fraction.trim_end_matches('0') {
        "" => written,
        fraction => format!("{written}.{fraction}"),
    }
}

/// The edges of the bucket that an estimate was read from. The true value lies between them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The first bucket has none if it holds negative values, and the last bucket has no upper one.
    pub lower: Option<f64>,
    pub upper: Option<f64>,
}

impl Bounds {
    /// Those of the bucket that ends at `upper`. `below` is the bound of the bucket before, which the first lacks.
    pub fn of_bucket(below: Option<f64>, upper: f64) -> Self {
        Self { lower: below.or((upper > 0.0).then_some(0.0)), upper: upper.is_finite().then_some(upper) }
    }

    /// An exact value is its own bounds.
    pub fn exact(value: f64) -> Self {
        Self { lower: Some(value), upper: Some(value) }
    }

    pub fn is_exact(self) -> bool {
        self.lower.is_some() && self.lower == self.upper
    }

    /// As in `20 s to 40 s`, `over 60 s` or `exact`.
    pub fn write(self, unit: Option<Unit>) -> String {
        let write = |bound| unit.map_or_else(|| rounded(bound), |unit| unit.write(bound));
        match (self.lower, self.upper) {
            _ if self.is_exact() => "exact".into(),
            (Some(lower), Some(upper)) if lower != 0.0 => format!("{} to {}", write(lower), write(upper)),
            (_, Some(upper)) => format!("up to {}", write(upper)),
            (Some(lower), None) => format!("over {}", write(lower)),
            (None, None) => "unknown".into(),
        }
    }
}

/// `field` with the unit and the title that a screen should show it with.
pub fn described(field: Field, unit: Option<Unit>, title: Option<&str>) -> Field {
    let entries = [(UNIT_KEY, unit.map(Unit::grafana_id)), (TITLE_KEY, title.map(String::from))];
    field.with_metadata(
        entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect::<HashMap<_, _>>(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_for_reading() {
        let written = [0.0, -0.0, 0.012_345, 39.7001, 99.96, 1204.4, -1_234_567.0, 163.0].map(rounded);
        assert_eq!(written, ["0", "0", "0.0123", "39.7", "100", "1,204", "-1,234,567", "163"]);
        assert_eq!([0.0125, 0.9999, 60.0].map(|seconds| Unit::Seconds.write(seconds)), ["12.5 ms", "1 s", "60 s"]);
        assert_eq!([Unit::Ratio.write(0.871), Unit::PerSecond("tokens").write(50.0)], ["87.1%", "50 tokens/s"]);
    }

    #[test]
    fn bounds_name_both_edges_or_the_one_that_tells() {
        let write = |below, upper| Bounds::of_bucket(below, upper).write(Some(Unit::Seconds));
        assert_eq!(write(Some(0.5), 1.0), "500 ms to 1 s");
        assert_eq!([write(None, 0.3), write(Some(60.0), f64::INFINITY)], ["up to 300 ms", "over 60 s"]);
    }
}
