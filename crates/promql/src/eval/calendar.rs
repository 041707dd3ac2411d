//! The parts of a date in UTC, from epoch seconds. A number that is no time gives NaN.

use chrono::{DateTime, Datelike, Timelike, Utc};

fn part<T: Into<f64>>(seconds: f64, of: fn(&DateTime<Utc>) -> T) -> f64 {
    let time = DateTime::from_timestamp(seconds as i64, 0).filter(|_| !seconds.is_nan());
    time.map_or(f64::NAN, |time| of(&time).into())
}

pub fn year(seconds: f64) -> f64 {
    part(seconds, Datelike::year)
}

pub fn month(seconds: f64) -> f64 {
    part(seconds, Datelike::month)
}

pub fn days_in_month(seconds: f64) -> f64 {
    part(seconds, Datelike::num_days_in_month)
}

pub fn day_of_year(seconds: f64) -> f64 {
    part(seconds, Datelike::ordinal)
}

pub fn day_of_month(seconds: f64) -> f64 {
    part(seconds, Datelike::day)
}

/// Sunday is 0.
pub fn day_of_week(seconds: f64) -> f64 {
    part(seconds, |time| time.weekday().num_days_from_sunday())
}

pub fn hour(seconds: f64) -> f64 {
    part(seconds, Timelike::hour)
}

pub fn minute(seconds: f64) -> f64 {
    part(seconds, Timelike::minute)
}
