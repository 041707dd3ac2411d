//! The KV connectors: NIXL fetches blocks from another engine, and offloading keeps them in the CPU's memory.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::meters::{Copies, Meters};

pub const KV_BYTES_PER_TOKEN: f64 = 131_072.0;

const OFFLOADED_PROMPT_SHARE: f64 = 0.1;
const REMOTE_PROMPT_SHARE: f64 = 0.25;
const TRANSFER_FAILURE_SHARE: f64 = 0.004;
const NETWORK_BYTES_PER_SECOND: f64 = 8e9;
const BUS_BYTES_PER_SECOND: f64 = 24e9;
const CPU_CACHE_BYTES: f64 = 16e9;

/// Looks for the `missing` tokens of a prompt outside the GPU, and says how many were found.
pub fn look_up(missing: u64, meters: &mut Meters, random: &mut ChaCha8Rng) -> u64 {
    meters.external_cache_queries += missing as f64;
    meters.offload_lookup.observe(random.random_range(0.000_05..0.002));
    let half = missing / 2;
    let found = if random.random_bool(OFFLOADED_PROMPT_SHARE) {
        copy(&mut meters.loads, half, random);
        half
    } else if !random.random_bool(REMOTE_PROMPT_SHARE) {
        0
    } else if random.random_bool(TRANSFER_FAILURE_SHARE) {
        meters.failed_transfers += 1.0;
        0
    } else {
        let (bytes, posting) = (half as f64 * KV_BYTES_PER_TOKEN, random.random_range(0.0004..0.003));
        meters.transfer_bytes.observe(bytes);
        meters.transfer_post.observe(posting);
        meters.transfer_time.observe(posting + bytes / NETWORK_BYTES_PER_SECOND);
        half
    };
    meters.external_cache_hits += found as f64;
    copy(&mut meters.stores, missing - found, random);
    found
}

fn copy(copies: &mut Copies, tokens: u64, random: &mut ChaCha8Rng) {
    let bytes = tokens as f64 * KV_BYTES_PER_TOKEN;
    copies.bytes.observe(bytes);
    copies.seconds += random.random_range(0.0002..0.001) + bytes / BUS_BYTES_PER_SECOND;
    copies.pinned = bytes / CPU_CACHE_BYTES;
}
