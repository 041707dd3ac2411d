//! The stored metrics that the rules read.

use finelog_model::names;
use finelog_model::series::Series;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Running,
    Waiting,
    KvCache,
    /// Waiting requests that the scheduler passes over, such as those whose KV blocks are on their way.
    Deferred,
    /// Requests that an old engine has moved out of the cache, to the host's memory.
    Swapped,
    Preemptions,
    PromptTokens,
    CachedTokens,
    LocalHits,
    RemoteHits,
    GeneratedTokens,
    AcceptedTokens,
    Finishes,
    Latencies,
    LatencySeconds,
    QueueTimes,
    QueueSeconds,
    FirstTokens,
    InterTokenGaps,
    InterTokenSeconds,
    TokenPaces,
    TokenPaceSeconds,
}

impl Signal {
    /// How many of the first signals are gauges.
    pub(super) const GAUGES: usize = 5;

    /// Each signal with its canonical name, in the order in which they are declared.
    pub const ALL: [(Self, &str); 22] = [
        (Self::Running, "num_requests_running"),
        (Self::Waiting, "num_requests_waiting"),
        (Self::KvCache, "kv_cache_usage_perc"),
        (Self::Deferred, "num_requests_waiting_by_reason"),
        (Self::Swapped, "num_requests_swapped"),
        (Self::Preemptions, "num_preemptions_total"),
        (Self::PromptTokens, "prompt_tokens_total"),
        (Self::CachedTokens, "prompt_tokens_cached_total"),
        (Self::LocalHits, "prefix_cache_hits_total"),
        (Self::RemoteHits, "external_prefix_cache_hits_total"),
        (Self::GeneratedTokens, "generation_tokens_total"),
        (Self::AcceptedTokens, "spec_decode_num_accepted_tokens_total"),
        (Self::Finishes, "request_success_total"),
        (Self::Latencies, "e2e_request_latency_seconds_count"),
        (Self::LatencySeconds, "e2e_request_latency_seconds_sum"),
        (Self::QueueTimes, "request_queue_time_seconds_count"),
        (Self::QueueSeconds, "request_queue_time_seconds_sum"),
        (Self::FirstTokens, "time_to_first_token_seconds_count"),
        (Self::InterTokenGaps, "inter_token_latency_seconds_count"),
        (Self::InterTokenSeconds, "inter_token_latency_seconds_sum"),
        (Self::TokenPaces, "request_time_per_output_token_seconds_count"),
        (Self::TokenPaceSeconds, "request_time_per_output_token_seconds_sum"),
    ];

    /// The name that the log's count of deferred requests has. It has no count for the other reasons.
    pub const DEFERRED_IN_LOG: &str = "num_requests_deferred";

    /// The signal that `series` adds to, if any.
    pub fn of(series: &Series) -> Option<Self> {
        if series.name == Self::DEFERRED_IN_LOG {
            return Some(Self::Deferred);
        }
        let (signal, _) = Self::ALL.iter().find(|(_, metric)| *metric == series.name)?;
        (*signal != Self::Deferred || series.label("reason") == "deferred").then_some(*signal)
    }

    pub fn metric(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn is_gauge(self) -> bool {
        (self as usize) < Self::GAUGES
    }

    pub(super) fn family(self) -> &'static str {
        names::family(self.metric())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_the_position_of_its_name() {
        assert!(Signal::ALL.iter().enumerate().all(|(position, (signal, _))| *signal as usize == position));
    }
}
