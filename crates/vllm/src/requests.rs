//! What is stored of a single request, and which of vLLM's histograms that can stand in for.

/// The service, kind and name of a request's row.
pub const REQUEST_ROW: [&str; 3] = ["vllm", "event", "request"];

/// The label that says who timed a request.
pub const OBSERVER: &str = "observer";
/// The observer of spans and profiles.
pub const SERVER: &str = "server";
/// The observer of a benchmark's results.
pub const CLIENT: &str = "client";

/// The keys of a request's body that hold text.
pub const ID_KEY: &str = "request_id";
pub const ERROR_KEY: &str = "error";

/// The keys of a request's body that hold numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    StartMs,
    Queue,
    FirstToken,
    Prefill,
    Decode,
    Latency,
    PromptTokens,
    OutputTokens,
}

impl Number {
    pub const ALL: [Self; 8] = [
        Self::StartMs,
        Self::Queue,
        Self::FirstToken,
        Self::Prefill,
        Self::Decode,
        Self::Latency,
        Self::PromptTokens,
        Self::OutputTokens,
    ];

    pub const fn key(self) -> &'static str {
        match self {
            Self::StartMs => "start_ms",
            Self::Queue => "queue_s",
            Self::FirstToken => "first_token_s",
            Self::Prefill => "prefill_s",
            Self::Decode => "decode_s",
            Self::Latency => "latency_s",
            Self::PromptTokens => "prompt_tokens",
            Self::OutputTokens => "output_tokens",
        }
    }

    pub const fn is_whole(self) -> bool {
        matches!(self, Self::StartMs | Self::PromptTokens | Self::OutputTokens)
    }
}

/// What one of vLLM's histograms observes of each request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    Stored(Number),
    InferenceTime,
    TimePerOutputToken,
}

impl Quantity {
    /// The histograms that observe each request once, by their canonical names.
    pub const OF_HISTOGRAMS: [(&str, Self); 9] = [
        ("time_to_first_token_seconds", Self::Stored(Number::FirstToken)),
        ("e2e_request_latency_seconds", Self::Stored(Number::Latency)),
        ("request_queue_time_seconds", Self::Stored(Number::Queue)),
        ("request_prefill_time_seconds", Self::Stored(Number::Prefill)),
        ("request_decode_time_seconds", Self::Stored(Number::Decode)),
        ("request_inference_time_seconds", Self::InferenceTime),
        ("request_time_per_output_token_seconds", Self::TimePerOutputToken),
        ("request_prompt_tokens", Self::Stored(Number::PromptTokens)),
        ("request_generation_tokens", Self::Stored(Number::OutputTokens)),
    ];

    pub fn of_metric(metric: &str) -> Option<Self> {
        Self::OF_HISTOGRAMS.iter().find(|(name, _)| *name == metric).map(|(_, quantity)| *quantity)
    }

    /// The numbers that it is made of.
    pub fn inputs(self) -> [Number; 2] {
        match self {
            Self::Stored(number) => [number; 2],
            Self::InferenceTime => [Number::Prefill, Number::Decode],
            Self::TimePerOutputToken => [Number::Decode, Number::OutputTokens],
        }
    }

    /// Its value for the [`Self::inputs`] of a request, or NaN. A request with one token has no time per output token.
    #[inline]
    pub fn of(self, [first, second]: [f64; 2]) -> f64 {
        match self {
            Self::Stored(_) => first,
            Self::InferenceTime => first + second,
            Self::TimePerOutputToken if second > 1.0 => first / (second - 1.0),
            Self::TimePerOutputToken => f64::NAN,
        }
    }

    /// Whether these inputs give the value, or show that there is none.
    #[inline]
    pub fn is_known(self, inputs: [f64; 2]) -> bool {
        !self.of(inputs).is_nan() || (self == Self::TimePerOutputToken && inputs[1] <= 1.0)
    }

    /// [`Self::of`] over the columns of the view.
    pub fn sql(self) -> String {
        let [first, second] = self.inputs().map(Number::key);
        match self {
            Self::Stored(number) if number.is_whole() => format!("CAST({first} AS DOUBLE)"),
            Self::Stored(_) => first.to_owned(),
            Self::InferenceTime => format!("{first} + {second}"),
            Self::TimePerOutputToken => format!("CASE WHEN {second} > 1 THEN {first} / ({second} - 1) END"),
        }
    }
}
