//! The evidence and the advice for each cause of a queue.

use super::super::Finding;
use super::super::life::Life;
use super::super::signal::Signal;
use super::super::spell::Spell;
use super::super::wording::{amount, list, percent, round_down, round_up, seconds, whole};
use super::load::SAFE_USAGE;
use super::{Cause, Load, Queues};
use crate::roles::Role;
use crate::settings::{
    GPU_MEMORY_UTILIZATION, KV_CACHE_DTYPE, KV_CACHE_MEMORY_BYTES, KV_CACHE_TOKENS, MAX_LORAS, MAX_NUM_BATCHED_TOKENS,
    MAX_NUM_SEQS, NUM_GPU_BLOCKS_OVERRIDE,
};

/// A smaller step than this is not worth a restart.
const LEAST_GROWTH: f64 = 1.25;

/// Larger values than these seldom gain anything, so advice goes beyond them only by doubling.
const LARGE_BATCH: f64 = 1024.0;
const LARGE_BUDGET: f64 = 16_384.0;

/// Above this, the GPU has too little memory left for the engine's other needs.
const MOST_GPU_MEMORY: f64 = 0.95;

pub fn kv_cache_bound(queues: &Queues) -> Option<Finding> {
    let (spell, load) = queues.spell(Cause::Cache)?;
    let all = spell.all();
    let usage = all.busy_mean(Signal::KvCache).filter(|_| load.is_seen || all.peak(Signal::Swapped) > 0.0);
    let preemptions = all.amount(Signal::Preemptions);
    let facts = [
        usage.map(|mean| format!("KV cache {} full (peak {})", percent(mean), percent(all.peak(Signal::KvCache)))),
        all.has(Signal::Preemptions).then(|| format!("{} preemptions", whole(preemptions))),
        redone_share(&spell)
            .filter(|_| preemptions > 0.0)
            .map(|share| format!("{} of the work done twice", percent(share))),
        all.busy_mean(Signal::Swapped).map(|swapped| format!("{} requests swapped out", amount(swapped))),
        waiting(&spell),
    ];
    let advice = format!(
        "{}{}. A lower --max-num-seqs trades preemptions for waiting.",
        needed_cache(load).unwrap_or_default(),
        ways_to_more_cache(&load.life)
    );
    Some(
        spell.found(
            &facts.into_iter().flatten().collect::<Vec<_>>().join(", "),
            unless_raised(Cause::Cache, load, advice),
        ),
    )
}

/// The share of the logged steps' tokens that were computed again after a preemption.
///
/// vLLM logs those as generation tokens beyond one a request. So it does with drafts, which then hide them.
fn redone_share(spell: &Spell) -> Option<f64> {
    let (all, steps) = (spell.all(), spell.all().steps());
    let has_drafts = all.amount(Signal::GeneratedTokens) > 1.1 * (all.decodes() + all.amount(Signal::FirstTokens));
    let redone = steps.decode_tokens - steps.decode_requests;
    let is_known = redone > 0.0 && !has_drafts && all.has(Signal::InterTokenGaps);
    is_known.then(|| redone / (steps.prefill_tokens + steps.decode_tokens))
}

/// A sentence with its trailing space.
fn needed_cache(load: &Load) -> Option<String> {
    let usage = if load.is_seen { load.all.busy_mean(Signal::KvCache)? } else { 1.0 };
    let batch = load.wanted_batch();
    let times = (usage * batch / load.running()? / SAFE_USAGE).max(LEAST_GROWTH);
    let size = match load.life.number(KV_CACHE_TOKENS) {
        Some(tokens) => {
            format!("{} tokens, {} times its {}", whole(round_up(times * tokens)), amount(times), whole(tokens))
        }
        None => format!("{} times its size", amount(times)),
    };
    Some(format!("To run {} requests at once, the cache needs about {size}. ", whole(batch)))
}

fn ways_to_more_cache(life: &Life) -> String {
    let fixed = [NUM_GPU_BLOCKS_OVERRIDE, KV_CACHE_MEMORY_BYTES].into_iter().find(|name| life.setting(name).is_some());
    let memory = match (fixed, life.number(GPU_MEMORY_UTILIZATION)) {
        (Some(name), _) => Some(format!("raise --{}", name.replace('_', "-"))),
        (None, Some(share)) if share >= MOST_GPU_MEMORY => None,
        (None, Some(share)) => Some(format!("raise --gpu-memory-utilization from {share} to {MOST_GPU_MEMORY}")),
        (None, None) => Some("raise --gpu-memory-utilization".to_owned()),
    };
    let is_small = life.setting(KV_CACHE_DTYPE).is_some_and(|dtype| dtype.contains("fp8") || dtype.contains("fp4"));
    let dtype = (!is_small).then(|| "use --kv-cache-dtype fp8".to_owned());
    let ways = [memory, dtype, Some("add tensor parallelism or replicas".to_owned())];
    format!("Give it more room: {}", list(ways.into_iter().flatten(), "or"))
}

pub fn batch_limit_bound(queues: &Queues) -> Option<Finding> {
    let (spell, load) = queues.spell(Cause::BatchLimit)?;
    let limit = load.life.batch_limit().unwrap_or(load.life.most_running);
    let held = match load.running().filter(|_| !load.is_seen) {
        Some(running) => format!("Running averaged {} against a limit of {}", amount(running), whole(limit)),
        None => format!("Running held at {}", whole(limit)),
    };
    let most = load.life.number(MAX_NUM_BATCHED_TOKENS).unwrap_or(f64::INFINITY).min(LARGE_BATCH).max(2.0 * limit);
    let wanted = round_up(load.demand().max(LEAST_GROWTH * limit)).min(most);
    let advised = load.room().map_or(wanted, |room| wanted.min(round_down(room)));
    let advice = if advised < LEAST_GROWTH * limit {
        format!(
            "--max-num-seqs is the limit, but the cache has no room for a much larger batch. {}. Then raise the limit.",
            ways_to_more_cache(&load.life)
        )
    } else {
        let usage =
            load.room().map(|room| format!("; the cache would be {} full", percent(SAFE_USAGE * advised / room)));
        format!(
            "Raise --max-num-seqs from {} to about {}{}. Each token will take a little longer.",
            whole(limit),
            whole(advised),
            usage.unwrap_or_default()
        )
    };
    Some(spell.found(&with_queue_and_cache(&held, &spell), unless_raised(Cause::BatchLimit, load, advice)))
}

pub fn token_budget_bound(queues: &Queues) -> Option<Finding> {
    let (spell, load) = queues.spell(Cause::TokenBudget)?;
    let (budget, running) = (load.life.number(MAX_NUM_BATCHED_TOKENS)?, load.running()?);
    let batch = load.wanted_batch().min(load.room().unwrap_or(f64::INFINITY));
    let advised = (budget * batch / running).log2().ceil().exp2().min(LARGE_BUDGET).max(2.0 * budget);
    let held = format!("Steps spent their budget of {} tokens on {} running requests", whole(budget), amount(running));
    let advice = format!(
        "Raise --max-num-batched-tokens from {} to about {}. Steps that work on prompts will take longer.",
        whole(budget),
        whole(advised)
    );
    Some(spell.found(&with_queue_and_cache(&held, &spell), unless_raised(Cause::TokenBudget, load, advice)))
}

pub fn lora_bound(queues: &Queues) -> Option<Finding> {
    let (spell, load) = queues.spell(Cause::Adapters)?;
    let (slots, running) = (load.life.adapter_slots()?, load.running()?);
    // The adapters in a slot have more requests than the others, which have only begun to collect theirs.
    let batch = load.wanted_batch();
    let advised = round_up((2.0 * slots * batch / running).min(batch).max(slots + 1.0));
    let held = format!("{} requests ran on {} adapter slots, and no other limit showed", amount(running), whole(slots));
    let advice = format!(
        "Raise --max-loras from {} to about {}, or to the number of adapters in use if that is lower. Each slot takes \
         memory from the KV cache. Sending each adapter's requests to one replica also helps.",
        whole(slots),
        whole(advised)
    );
    Some(spell.found(&with_queue_and_cache(&held, &spell), unless_raised(Cause::Adapters, load, advice)))
}

pub fn unexplained_queue(queues: &Queues) -> Option<Finding> {
    let Some((spell, load)) = queues.spell(Cause::Unknown) else {
        let (spell, _) = queues.spell(Cause::Deferred)?;
        let advice = "The engine defers requests whose KV blocks are on their way, whose grammar is being compiled, or \
                      whose adapter has no slot. The KV-connector transfers on the details dashboard would decide the \
                      first, and --setting max_loras=N the last.";
        return Some(spell.found(&with_queue_and_cache("Most waiting requests were deferred", &spell), advice));
    };
    let held = match (load.running(), load.tokens_per_step()) {
        _ if !load.is_seen => "No scrape fell in the queue".to_owned(),
        _ if is_prefill(load) => "Prompts queued at a prefill replica".to_owned(),
        (Some(running), Some(tokens)) => {
            format!("{} requests ran in steps of about {} tokens", amount(running), whole(tokens))
        }
        (running, _) => format!("{} requests ran", amount(running.unwrap_or_default())),
    };
    Some(spell.found(&with_queue_and_cache(&held, &spell), candidates(load)))
}

/// `advice`, unless the replica has since started again with a much higher limit.
fn unless_raised(cause: Cause, load: &Load, advice: String) -> String {
    let raised = cause.setting().and_then(|name| {
        let (then, now) = (load.life.number(name)?, Life::all(load.life.replica).last()?.number(name)?);
        (now >= LEAST_GROWTH * then).then(|| {
            format!(
                "The engine has since started again, with {name} raised to {} from {}. Judge the time after that.",
                whole(now),
                whole(then)
            )
        })
    });
    raised.unwrap_or(advice)
}

fn is_prefill(load: &Load) -> bool {
    load.life.replica.role() == Some(Role::Prefill)
}

fn candidates(load: &Load) -> String {
    let life = &load.life;
    let unknown = [
        (MAX_NUM_SEQS, life.batch_limit().is_none()),
        (MAX_NUM_BATCHED_TOKENS, life.setting(MAX_NUM_BATCHED_TOKENS).is_none()),
        (MAX_LORAS, life.setting(MAX_LORAS).is_none()),
    ];
    let open = unknown.iter().filter(|(name, is_unknown)| {
        *is_unknown || (!load.is_seen && (*name != MAX_LORAS || life.adapter_slots().is_some()))
    });
    let cache = if load.is_seen && load.all.has(Signal::KvCache) {
        "a prompt too long for the free cache"
    } else {
        "the KV cache"
    };
    let last =
        if is_prefill(load) { "too few prefill replicas" } else { "requests that wait for a KV transfer or a grammar" };
    let others = [cache, last].map(String::from);
    let candidates = open.map(|(name, _)| format!("--{}", name.replace('_', "-"))).chain(others);

    let lacks_settings = unknown.iter().any(|(_, is_unknown)| *is_unknown);
    let remedies = [
        lacks_settings.then_some("give the engine's settings (its log's first lines, or --setting)"),
        (!load.is_seen).then_some("scrape every few seconds while requests wait"),
        (!load.all.has(Signal::KvCache)).then_some("forward kv_cache_usage_perc"),
        (load.all.steps().count == 0.0).then_some("collect the log of --enable-logging-iteration-details"),
    ];
    let mut remedies: Vec<&str> = remedies.into_iter().flatten().collect();
    if remedies.is_empty() {
        remedies.push("look at the prompts' lengths and at num_requests_waiting_by_reason");
    }
    format!("The candidates are {}. To decide, {}.", list(candidates, "and"), list(remedies, "and"))
}

fn with_queue_and_cache(held: &str, spell: &Spell) -> String {
    let all = spell.all();
    let usage = all.busy_mean(Signal::KvCache).filter(|_| all.peak(Signal::Waiting) > 0.0);
    let facts = [waiting(spell), usage.map(|usage| format!("the KV cache {} full", percent(usage)))];
    match list(facts.into_iter().flatten(), "and") {
        facts if facts.is_empty() => held.to_owned(),
        facts => format!("{held}, with {facts}"),
    }
}

/// How long the queue was, by the scrapes that found it or else by the requests that went through it.
fn waiting(spell: &Spell) -> Option<String> {
    let all = spell.all();
    let seen = all.busy_mean(Signal::Waiting).map(|mean| format!("{} requests waiting per replica", amount(mean)));
    seen.or_else(|| {
        let (waited, requests) = (all.queue_seconds(), all.amount(Signal::QueueTimes));
        let share = percent(waited / all.request_seconds());
        (waited > 0.0 && requests > 0.0)
            .then(|| format!("requests waiting {} on average ({share} of their time)", seconds(waited / requests)))
    })
}
