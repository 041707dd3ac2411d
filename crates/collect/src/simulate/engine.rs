//! One vLLM process: continuous batching with chunked prefill, and preemption by recomputation.
//!
//! All decoding requests gain the same number of tokens in a step, so one clock stands for their
//! progress, and a step costs the same to simulate whatever the size of its batch.

use std::collections::VecDeque;

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::connector::{self, KV_BYTES_PER_TOKEN};
use super::meters::Meters;
use super::serve::{EngineSettings, Incident};
use super::traffic::{Arrival, Client, Ending};
use super::truth::{Finished, Truth};

/// The time that a request spends in the API server, outside all of the engine's phases.
const FRONTEND_SECONDS: f64 = 0.012;

/// What a step pays for attending to a full cache, as a share of its base cost.
const FULL_CACHE_COST: f64 = 0.3;

const DRAFT_ACCEPTANCE: f64 = 0.7;
const PARAMETERS_PER_GPU: f64 = 16e9;

/// One line of vLLM's iteration log.
#[derive(Debug, Clone, Copy, Default)]
pub struct SchedulerStep {
    pub index: u64,
    pub ended: f64,
    pub seconds: f64,
    pub prefill_requests: u64,
    pub prefill_tokens: u64,
    pub decode_requests: u64,
    pub decode_tokens: u64,
}

struct Request {
    arrival: Arrival,
    /// The tokens that the request had generated before it last began to decode.
    generated: u64,
    /// What the decode clock read when the request last began to decode.
    decoding_since: u64,
    left_to_prefill: u64,
    scheduled_at: Option<f64>,
    first_token_at: f64,
    /// When a preempted request last gained a token.
    paused_at: f64,
}

pub struct Engine {
    settings: EngineSettings,
    incidents: Vec<Incident>,
    client: Client,
    random: ChaCha8Rng,
    now: f64,
    steps: u64,
    waiting: VecDeque<Request>,
    prefilling: VecDeque<Request>,
    decoding: Vec<Request>,
    kv_tokens: u64,
    decode_clock: u64,
    /// No decoding request ends before the decode clock reads this, so until then none needs to be checked.
    next_ending: u64,
    /// The numbers of waiting and running requests when no waiting one's adapter had a slot. They need no new search.
    without_slot: (usize, usize),
    meters: Meters,
    /// What happened since the last `take_truth`. It counts a request's generated tokens only once the request ends.
    truth: Truth,
    /// The tokens that open requests had at the last `take_truth`.
    open_tokens_told: u64,
    /// The requests that have finished since this was last emptied, if they are wanted.
    pub finished: Option<Vec<Finished>>,
}

impl Engine {
    pub fn new(
        settings: EngineSettings,
        incidents: Vec<Incident>,
        client: Client,
        random: ChaCha8Rng,
        now: f64,
    ) -> Self {
        Self {
            settings,
            incidents,
            client,
            random,
            now,
            steps: 0,
            waiting: VecDeque::new(),
            prefilling: VecDeque::new(),
            decoding: Vec::new(),
            kv_tokens: 0,
            decode_clock: 0,
            next_ending: u64::MAX,
            without_slot: (0, 0),
            meters: Meters::new(settings),
            truth: Truth::default(),
            open_tokens_told: 0,
            finished: None,
        }
    }

    /// Runs every step that begins before `until`.
    pub fn run(&mut self, until: f64, mut on_step: impl FnMut(SchedulerStep)) {
        while self.now < until {
            while let Some(arrival) = self.client.next_by(self.now, self.waiting.len() + self.running()) {
                self.waiting.push_back(Request {
                    arrival,
                    generated: 0,
                    decoding_since: 0,
                    left_to_prefill: 0,
                    scheduled_at: None,
                    first_token_at: 0.0,
                    paused_at: 0.0,
                });
            }
            let is_hung =
                |incident: &Incident| matches!(incident, Incident::Hang(during) if during.contains(&self.now));
            if self.incidents.iter().any(is_hung) {
                self.now += self.settings.step_seconds;
            } else if self.waiting.is_empty() && self.running() == 0 {
                self.now = self.client.quiet_until().min(until);
            } else {
                on_step(self.step());
            }
        }
    }

    /// The metrics as a scrape would find them now.
    pub fn meters(&mut self) -> &Meters {
        self.meters.running = self.running() as f64;
        self.meters.waiting = self.waiting.len() as f64;
        self.meters.kv_cache_usage = self.kv_cache_usage();
        &self.meters
    }

    /// Returns what has happened since the last call, including the tokens of requests that are still open.
    pub fn take_truth(&mut self) -> Truth {
        let paused: u64 = self.waiting.iter().chain(&self.prefilling).map(|request| request.generated).sum();
        let decoding: u64 = self.decoding.iter().map(|request| self.generated(request)).sum();
        let mut truth = std::mem::take(&mut self.truth);
        truth.generated_tokens = truth.generated_tokens + paused + decoding - self.open_tokens_told;
        self.open_tokens_told = paused + decoding;
        truth
    }

    fn running(&self) -> usize {
        self.prefilling.len() + self.decoding.len()
    }

    fn kv_cache_usage(&self) -> f64 {
        self.kv_tokens as f64 / self.settings.kv_cache_tokens as f64
    }

    fn slowdown(&self) -> f64 {
        let factor = |incident: &Incident| match incident {
            Incident::Slow { from, factor } if *from <= self.now => *factor,
            _ => 1.0,
        };
        self.incidents.iter().map(factor).product()
    }

    /// The tokens that a decoding request has so far.
    fn generated(&self, request: &Request) -> u64 {
        request.generated + self.decode_clock - request.decoding_since
    }

    fn step(&mut self) -> SchedulerStep {
        let drafted = self.settings.draft_tokens;
        let mut gain = 1;
        while gain <= drafted && self.random.random::<f64>() < DRAFT_ACCEPTANCE {
            gain += 1;
        }
        let preempted = self.make_room(gain);
        let decoders = self.decoding.len() as u64;
        self.kv_tokens += decoders * gain;

        let decode_tokens = decoders * (1 + drafted);
        let mut step =
            SchedulerStep { index: self.steps, decode_requests: decoders, decode_tokens, ..Default::default() };
        self.schedule_prefills(&mut step, !preempted);
        let tokens = (step.prefill_tokens + step.decode_tokens) as f64;
        let cost = self.settings.step_seconds * (1.0 + FULL_CACHE_COST * self.kv_cache_usage())
            + self.settings.token_seconds * tokens;
        step.seconds = cost * self.slowdown() * (0.92 + 0.16 * self.random.random::<f64>());
        self.now += step.seconds;
        step.ended = self.now;
        self.steps += 1;
        self.decode_clock += gain;

        let (first_tokens, prompt_tokens) = self.complete_prefills();
        let generated = (decoders * gain + first_tokens) as f64;
        let meters = &mut self.meters;
        meters.inter_token.observe_many(step.seconds, decoders as f64);
        meters.generation_tokens += generated;
        meters.prompt_tokens += prompt_tokens as f64;
        if generated > 0.0 {
            meters.iteration_tokens.observe(generated + prompt_tokens as f64);
        }
        meters.drafts += decoders as f64;
        meters.accepted_tokens += (decoders * (gain - 1)) as f64;
        meters.flops += 2.0 * PARAMETERS_PER_GPU * tokens;
        meters.read_bytes += 2.0 * PARAMETERS_PER_GPU + self.kv_tokens as f64 * KV_BYTES_PER_TOKEN;
        meters.written_bytes += tokens * KV_BYTES_PER_TOKEN;
        if self.decode_clock >= self.next_ending {
            self.end_requests();
        }
        step
    }

    /// Preempts the newest requests until each of the rest can grow by `gain` tokens. Says whether it had to.
    fn make_room(&mut self, gain: u64) -> bool {
        let mut preempted = false;
        while self.kv_tokens + self.decoding.len() as u64 * gain > self.settings.kv_cache_tokens {
            let request = if let Some(request) = self.prefilling.pop_back() {
                self.kv_tokens -= request.arrival.prompt_tokens + request.generated + 1;
                request
            } else if let Some(mut request) = self.decoding.pop() {
                request.generated = self.generated(&request);
                request.paused_at = self.now;
                self.kv_tokens -= request.arrival.prompt_tokens + request.generated;
                request
            } else {
                break;
            };
            self.waiting.push_front(request);
            self.meters.preemptions += 1.0;
            preempted = true;
        }
        preempted
    }

    /// Spends the token budget that decoding leaves on prompts, oldest first.
    fn schedule_prefills(&mut self, step: &mut SchedulerStep, may_admit: bool) {
        let mut budget = self.settings.max_num_batched_tokens.saturating_sub(step.decode_tokens);
        while budget > 0 {
            let position = step.prefill_requests as usize;
            if position == self.prefilling.len() && may_admit {
                self.admit();
            }
            let Some(request) = self.prefilling.get_mut(position) else { break };
            let chunk = request.left_to_prefill.min(budget);
            request.left_to_prefill -= chunk;
            budget -= chunk;
            step.prefill_requests += 1;
            step.prefill_tokens += chunk;
        }
    }

    /// The position of the first waiting request whose adapter has a slot, or can get one.
    fn next_with_slot(&mut self) -> Option<usize> {
        let counts = (self.waiting.len(), self.running());
        if self.settings.max_loras == 0 || self.waiting.is_empty() {
            return Some(0);
        } else if counts == self.without_slot {
            return None;
        }
        let in_use = self.prefilling.iter().chain(&self.decoding).fold(0, |all, request| all | request.arrival.adapter);
        let fits = |request: &Request| (in_use | request.arrival.adapter).count_ones() <= self.settings.max_loras;
        let position = self.waiting.iter().position(fits);
        self.without_slot = if position.is_none() { counts } else { (0, 0) };
        position
    }

    /// Starts the next request of the queue, if the batch and the cache have room for it.
    fn admit(&mut self) {
        let Some(position) = self.next_with_slot() else { return };
        let Some(head) = self.waiting.get(position) else { return };
        let context = head.arrival.prompt_tokens + head.generated;
        if self.running() >= self.settings.max_num_seqs || self.kv_tokens + context >= self.settings.kv_cache_tokens {
            return;
        }
        let Some(mut request) = self.waiting.remove(position) else { return };
        self.kv_tokens += context + 1;
        if request.scheduled_at.is_none() {
            request.scheduled_at = Some(self.now);
            self.meters.prefix_cache_queries += request.arrival.prompt_tokens as f64;
            self.meters.prefix_cache_hits += request.arrival.cached_tokens as f64;
            if self.settings.kv_connector {
                let missing = context - request.arrival.cached_tokens;
                request.arrival.cached_tokens += connector::look_up(missing, &mut self.meters, &mut self.random);
            }
        }
        request.left_to_prefill = context - request.arrival.cached_tokens;
        self.prefilling.push_back(request);
    }

    /// Gives a token to each request whose prompt is done. Returns their number, and the tokens of the new prompts.
    fn complete_prefills(&mut self) -> (u64, u64) {
        let (mut requests, mut prompt_tokens) = (0, 0);
        while let Some(mut request) = self.prefilling.pop_front_if(|request| request.left_to_prefill == 0) {
            if request.generated == 0 {
                let seconds = self.now - request.arrival.at + FRONTEND_SECONDS;
                request.first_token_at = self.now;
                prompt_tokens += request.arrival.prompt_tokens;
                self.meters.first_token.observe(seconds);
                self.truth.first_token_seconds.push(seconds);
                self.truth.prompt_tokens += request.arrival.prompt_tokens;
            } else {
                self.meters.inter_token.observe(self.now - request.paused_at);
            }
            request.generated += 1;
            request.decoding_since = self.decode_clock;
            self.next_ending = self.next_ending.min(ending_clock(&request));
            self.decoding.push(request);
            requests += 1;
        }
        (requests, prompt_tokens)
    }

    fn end_requests(&mut self) {
        self.next_ending = u64::MAX;
        let mut position = 0;
        while let Some(request) = self.decoding.get(position) {
            let ending = ending_clock(request);
            if ending <= self.decode_clock {
                let request = self.decoding.remove(position);
                self.end(&request);
            } else {
                self.next_ending = self.next_ending.min(ending);
                position += 1;
            }
        }
    }

    fn end(&mut self, request: &Request) {
        let (arrival, generated) = (request.arrival, self.generated(request));
        self.kv_tokens -= arrival.prompt_tokens + generated;
        self.truth.generated_tokens += generated;
        let meters = &mut self.meters;
        match arrival.ending {
            Ending::Abandoned => return,
            Ending::Stop => meters.stopped += 1.0,
            Ending::Length => meters.reached_length += 1.0,
        }
        let scheduled_at = request.scheduled_at.unwrap_or(arrival.at);
        let (queue, decode) = (scheduled_at - arrival.at, self.now - request.first_token_at);
        let latency = self.now - arrival.at + FRONTEND_SECONDS;
        meters.latency.observe(latency);
        meters.queue.observe(queue);
        meters.prefill.observe(request.first_token_at - scheduled_at);
        meters.decode.observe(decode);
        meters.inference.observe(self.now - scheduled_at);
        meters.per_output_token.observe(decode / (generated - 1).max(1) as f64);
        meters.prompt_length.observe(arrival.prompt_tokens as f64);
        meters.output_length.observe(generated as f64);
        meters.computed_length.observe((arrival.prompt_tokens - arrival.cached_tokens) as f64);
        self.truth.finished_requests += 1;
        self.truth.queue_seconds.push(queue);
        self.truth.latency_seconds.push(latency);
        if let Some(finished) = &mut self.finished {
            finished.push(Finished {
                ended: self.now,
                queue,
                first_token: request.first_token_at - arrival.at + FRONTEND_SECONDS,
                prefill: request.first_token_at - scheduled_at,
                decode,
                latency,
                prompt_tokens: arrival.prompt_tokens,
                output_tokens: generated,
            });
        }
    }
}

/// What the decode clock reads when a decoding request ends.
fn ending_clock(request: &Request) -> u64 {
    request.decoding_since + request.arrival.output_tokens.saturating_sub(request.generated)
}
