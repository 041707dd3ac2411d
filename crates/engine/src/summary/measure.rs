//! The figures that a summary can give, and what each is made of.

use finelog_metric::{Aggregation, Function, MetricQuery};
use finelog_model::error::{Error, Result};
use finelog_model::unit::{Bounds, Unit};
use finelog_vllm::requests::CLIENT;
use itertools::Itertools;

use crate::chart::{FIRST_TOKEN, INTER_TOKEN, REQUEST_LATENCY, TIME_PER_OUTPUT_TOKEN};

#[derive(Debug, PartialEq)]
pub struct Measure {
    /// What a query and a column call it.
    pub name: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    pub(super) recipe: Recipe,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Recipe {
    Duration,
    Replicas,
    /// Requests stand in for a counter that a serve lacks.
    Total(&'static str),
    Failures,
    /// The work in the range, over the serve's duration.
    Rate(&'static str),
    /// The mean over time of a gauge's sum.
    Level(&'static str),
    /// Any series' highest sample.
    Peak(&'static str),
    Mean(&'static str),
    Quantile(&'static str, f64),
    PrefillSpeed,
    DecodeSpeed,
}

/// One measure of one serve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// For an estimate from buckets.
    pub bounds: Option<Bounds>,
    /// For a speed, what it was measured from.
    pub source: Option<&'static str>,
    /// Whether a client measured it, and so it includes the time outside the engine.
    pub is_of_client: bool,
}

const REQUESTS: Unit = Unit::Count("requests");
const TOKENS: Unit = Unit::Count("tokens");
const SPEED: Unit = Unit::PerSecond("tokens");

const fn measure(name: &'static str, title: &'static str, unit: Unit, recipe: Recipe) -> Measure {
    Measure { name, title, unit, recipe }
}

const fn seconds(name: &'static str, title: &'static str, recipe: Recipe) -> Measure {
    measure(name, title, Unit::Seconds, recipe)
}

impl Measure {
    #[rustfmt::skip]
    pub const ALL: &[Self] = {
        use Recipe::*;
        &[
            seconds("duration", "Duration", Duration),
            measure("replicas", "Replicas", Unit::Count("replicas"), Replicas),
            measure("requests", "Requests", REQUESTS, Total("request_success_total")),
            measure("failed_requests", "Failed requests", REQUESTS, Failures),
            measure("prompt_tokens", "Prompt tokens", TOKENS, Total("prompt_tokens_total")),
            measure("generated_tokens", "Generated tokens", TOKENS, Total("generation_tokens_total")),
            measure("preemptions", "Preemptions", Unit::Count("preemptions"), Total("num_preemptions_total")),
            measure("request_rate", "Request rate", Unit::PerSecond("requests"), Rate("request_success_total")),
            measure("prompt_token_rate", "Prompt throughput", SPEED, Rate("prompt_tokens_total")),
            measure("generated_token_rate", "Output throughput", SPEED, Rate("generation_tokens_total")),
            measure("running_mean", "Running, mean", REQUESTS, Level("num_requests_running")),
            measure("waiting_mean", "Waiting, mean", REQUESTS, Level("num_requests_waiting")),
            measure("kv_cache_peak", "KV cache, peak", Unit::Ratio, Peak("kv_cache_usage_perc")),
            seconds("queue_time_mean", "Queue time, mean", Mean("request_queue_time_seconds")),
            seconds("first_token_mean", "First token, mean", Mean(FIRST_TOKEN)),
            seconds("first_token_p50", "First token, p50", Quantile(FIRST_TOKEN, 0.5)),
            seconds("first_token_p99", "First token, p99", Quantile(FIRST_TOKEN, 0.99)),
            seconds("time_per_output_token_mean", "Per output token, mean", Mean(TIME_PER_OUTPUT_TOKEN)),
            seconds("time_per_output_token_p50", "Per output token, p50", Quantile(TIME_PER_OUTPUT_TOKEN, 0.5)),
            seconds("time_per_output_token_p99", "Per output token, p99", Quantile(TIME_PER_OUTPUT_TOKEN, 0.99)),
            seconds("inter_token_mean", "Inter-token, mean", Mean(INTER_TOKEN)),
            seconds("inter_token_p99", "Inter-token, p99", Quantile(INTER_TOKEN, 0.99)),
            seconds("request_latency_mean", "Request, mean", Mean(REQUEST_LATENCY)),
            seconds("request_latency_p50", "Request, p50", Quantile(REQUEST_LATENCY, 0.5)),
            seconds("request_latency_p99", "Request, p99", Quantile(REQUEST_LATENCY, 0.99)),
            measure("prefill_speed", "Prefill speed", SPEED, PrefillSpeed),
            measure("decode_speed", "Decode speed", SPEED, DecodeSpeed),
        ]
    };

    pub fn named(name: &str) -> Result<&'static Self> {
        Self::ALL.iter().find(|measure| measure.name == name).ok_or_else(|| {
            let names = Self::ALL.iter().map(|measure| measure.name).join(", ");
            Error::invalid(format!("unknown measure `{name}`: use {names}"))
        })
    }

    /// The figure rounded for reading, as in `39.7 s (20 s to 40 s)`.
    pub fn write(&self, figure: &Figure) -> String {
        let value = match self.recipe {
            Recipe::Duration if figure.value >= 60.0 => {
                finelog_vllm::diagnosis::duration((figure.value * 1000.0) as i64)
            }
            _ => self.unit.write(figure.value),
        };
        let basis = figure.bounds.map(|bounds| bounds.write(Some(self.unit))).or(figure.source.map(String::from));
        match basis.into_iter().chain(figure.is_of_client.then(|| CLIENT.to_owned())).join(", ").as_str() {
            "" => value,
            remarks => format!("{value} ({remarks})"),
        }
    }
}

impl Recipe {
    /// The metric query that gives it, without its filters, groups and quantiles.
    pub fn query(self) -> Option<MetricQuery> {
        let (function, metric, aggregation) = match self {
            Self::Total(metric) => (Function::Total, metric, None),
            Self::Rate(metric) => (Function::Rate, metric, None),
            Self::Level(metric) => (Function::Avg, metric, Some(Aggregation::Sum)),
            Self::Peak(metric) => (Function::Max, metric, Some(Aggregation::Max)),
            Self::Mean(metric) => (Function::Mean, metric, None),
            Self::Quantile(metric, _) => (Function::Quantile, metric, None),
            Self::Duration | Self::Replicas | Self::Failures | Self::PrefillSpeed | Self::DecodeSpeed => return None,
        };
        Some(MetricQuery { aggregation, instant: true, ..MetricQuery::new(function, metric, &[]) })
    }
}

impl Figure {
    pub fn exact(value: f64) -> Self {
        Self { value, bounds: None, source: None, is_of_client: false }
    }

    /// By what share this exceeds `baseline`. It is not known for figures from different sources or observers, nor for an
    /// estimate whose bucket holds the other figure too, since either may be the higher.
    pub fn change_from(&self, baseline: &Self) -> Option<f64> {
        let may_be = |estimate: &Self, other: &Self| {
            let holds = |bounds: Bounds| {
                bounds.lower <= Some(other.value) && bounds.upper.is_none_or(|upper| other.value <= upper)
            };
            let is_exact = other.bounds.is_some_and(Bounds::is_exact);
            estimate
                .bounds
                .is_some_and(|own| !own.is_exact() && (Some(own) == other.bounds || (is_exact && holds(own))))
        };
        let is_alike = (self.source, self.is_of_client) == (baseline.source, baseline.is_of_client);
        let is_known = is_alike && !may_be(self, baseline) && !may_be(baseline, self);
        (is_known && baseline.value != 0.0).then(|| (self.value - baseline.value) / baseline.value)
    }
}
