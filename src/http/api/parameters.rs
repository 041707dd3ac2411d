//! Reads a call's parameters, from its form and its URL.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use chrono::DateTime;
use finelog_engine::promql::{Expression, SeriesSelector, parse_duration};
use finelog_model::error::{Error, Result};
use finelog_model::time::{MAX_TIME_MS, TimeRange, format_duration};

use super::aside;
use crate::http::failure::Failure;

const FORM: &str = "application/x-www-form-urlencoded";

/// Each can compile regular expressions of some megabytes.
const MAX_SELECTORS: usize = 100;

/// Go's own limit.
const MAX_PARAMETERS: usize = 10_000;

/// The first and the last time of Prometheus's Go code, which clients send for an open end. RFC 3339 has no such years.
const GO_MIN_TIME: &str = "-292273086-05-16T16:47:06Z";
const GO_MAX_TIME: &str = "292277025-08-18T07:12:54.999999999Z";

/// Names with their values. Those of the form come first, and so win over those of the URL.
pub struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequest<S> for Parameters {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_form = media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(FORM));
        let uri = request.uri().clone();
        let body = Bytes::from_request(request, &()).await.map_err(Error::internal)?;
        if !is_form && !body.is_empty() {
            return Err(Failure::new(StatusCode::BAD_REQUEST, format!("send the body as {FORM}")));
        }
        let pairs = form_urlencoded::parse(&body).chain(form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()));
        let pairs: Vec<_> = pairs.take(MAX_PARAMETERS + 1).map(|(name, value)| (name.into(), value.into())).collect();
        if pairs.len() > MAX_PARAMETERS {
            let message = format!("the request has more than the limit of {MAX_PARAMETERS} parameters");
            return Err(Failure::new(StatusCode::BAD_REQUEST, message));
        }
        Ok(Self(pairs))
    }
}

impl Parameters {
    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    pub fn optional<T>(&self, name: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>, Failure> {
        self.text(name).map(parse).transpose().map_err(|error| Failure::bad_parameter(name, error))
    }

    pub fn required<T>(&self, name: &str, parse: fn(&str) -> Result<T>) -> Result<T, Failure> {
        self.optional(name, parse)?.ok_or_else(|| Failure::bad_parameter(name, "it is missing"))
    }

    pub async fn expression(&self) -> Result<Expression, Failure> {
        let text = self.required("query", |text| Ok(text.to_owned()))?;
        aside(move || Expression::parse(&text)).await?.map_err(|error| Failure::bad_parameter("query", error))
    }

    pub async fn selectors(&self) -> Result<Vec<SeriesSelector>, Failure> {
        let texts: Vec<String> = self.all("match[]").map(String::from).collect();
        if texts.len() > MAX_SELECTORS {
            let cause = format!("there are more than the limit of {MAX_SELECTORS} selectors");
            return Err(Failure::bad_parameter("match[]", cause));
        }
        let parse = move || SeriesSelector::parse_all(&texts);
        aside(parse).await?.map_err(|error| Failure::bad_parameter("match[]", error))
    }

    /// The range of a listing, from `start` to `end` with both included. Either can be missing, or any time at all.
    pub fn listed_range(&self) -> Result<TimeRange, Failure> {
        let start = self.optional("start", parse_any_time)?.unwrap_or(i64::MIN);
        let end = self.optional("end", parse_any_time)?.unwrap_or(i64::MAX);
        check_order(start, end)?;
        let [start, end] = [start, end].map(|time| time.clamp(-MAX_TIME_MS, MAX_TIME_MS - 1));
        Ok(TimeRange::new(start, end + 1)?)
    }

    /// The most items to return. In the parameter, 0 means all.
    pub fn limit(&self) -> Result<usize, Failure> {
        let parse = |text: &str| text.parse().map_err(|_| Error::invalid("it must be a whole number, 0 or more"));
        Ok(self.optional("limit", parse)?.filter(|limit| *limit > 0).unwrap_or(usize::MAX))
    }

    /// Waits for `work` no longer than `timeout` says. The data source's own limit holds as well.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T, Failure> {
        let Some(ms) = self.optional("timeout", parse_positive_span)? else { return Ok(work.await?) };
        Ok(tokio::time::timeout(Duration::from_millis(ms.unsigned_abs()), work).await.map_err(|_| {
            let message = format!("the query timed out after the {} that its timeout allows", format_duration(ms));
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })??)
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub fn check_order(start: i64, end: i64) -> Result<(), Failure> {
    if end < start { Err(Failure::bad_parameter("end", "it must not be before start")) } else { Ok(()) }
}

/// Reads a time at which a query can be evaluated, as epoch milliseconds.
pub fn parse_time(text: &str) -> Result<i64> {
    Some(parse_any_time(text)?)
        .filter(|time| (-MAX_TIME_MS..MAX_TIME_MS).contains(time))
        .ok_or_else(|| Error::invalid("it is too far from 1970: an epoch is in seconds, not milliseconds"))
}

fn parse_any_time(text: &str) -> Result<i64> {
    match text {
        GO_MIN_TIME => Ok(i64::MIN),
        GO_MAX_TIME => Ok(i64::MAX),
        _ => parse_seconds(text)
            .or_else(|| Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis()))
            .ok_or_else(|| {
                Error::invalid("write a time in RFC 3339, such as 2026-07-28T16:00:00Z, or in epoch seconds")
            }),
    }
}

/// Reads seconds or a duration such as `1h30m`, as milliseconds.
pub fn parse_span(text: &str) -> Result<i64> {
    match parse_seconds(text).map_or_else(|| parse_duration(text), Ok)? {
        ..0 => Err(Error::invalid("it must not be negative")),
        MAX_TIME_MS.. => Err(Error::invalid("it is too long")),
        ms => Ok(ms),
    }
}

pub fn parse_positive_span(text: &str) -> Result<i64> {
    Some(parse_span(text)?).filter(|ms| *ms > 0).ok_or_else(|| Error::invalid("it must be at least 1ms"))
}

/// As milliseconds. The fraction is rounded apart from the whole seconds, which keeps all its precision.
fn parse_seconds(text: &str) -> Option<i64> {
    let seconds = text.parse().ok().filter(|seconds: &f64| seconds.is_finite())?;
    Some((seconds.trunc() * 1e3 + (seconds.fract() * 1e3).round()) as i64)
}
