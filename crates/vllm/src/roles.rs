//! Tells prefill replicas from decode replicas, in a serve that runs the two phases apart.
//!
//! Each request passes through one replica of each kind, and both count it, with its prompt and its latencies. No label
//! says which is which, but a prefill replica generates exactly one token for each request.

use finelog_model::names;

pub const REQUESTS: &str = "request_success_total";
pub const GENERATED_TOKENS: &str = "generation_tokens_total";

/// A few requests could each have asked for one token by chance.
const FEWEST_REQUESTS: f64 = 20.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Prefill,
    /// It generates whole answers, as a decode replica and an ordinary one both do.
    Generating,
}

/// The role of a replica that has finished so many requests and generated so many tokens, if they tell.
pub fn role(requests: f64, generated_tokens: f64) -> Option<Role> {
    // A few requests have had their token, and are not yet finished.
    match generated_tokens / requests {
        _ if requests < FEWEST_REQUESTS => None,
        0.95..=1.25 => Some(Role::Prefill),
        2.0.. => Some(Role::Generating),
        _ => None,
    }
}

/// Whether both kinds of replica add to `metric` for each request.
pub fn is_counted_by_both(metric: &str) -> bool {
    let family = names::family(metric);
    family.starts_with("request_")
        || ["prompt_tokens_total", "time_to_first_token_seconds", "e2e_request_latency_seconds"].contains(&family)
}
