//! Reads all of a step's numbers in one pass over its JSON.

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::json_numbers::{decimal, whole};

const NONE: [f64; 6] = [f64::NAN; 6];

/// In the order of a step's numbers.
#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Key {
    Index,
    PrefillRequests,
    PrefillTokens,
    DecodeRequests,
    DecodeTokens,
    ElapsedMs,
    #[serde(other)]
    Other,
}

/// As `json_get_float` gives them, with NaN for NULL, and all but the elapsed time cast to integers.
pub fn numbers(body: &str) -> [f64; 6] {
    as_stored(body.as_bytes()).unwrap_or_else(|| of_any_json(body))
}

/// The numbers of a body as `collect` and a Finelog server store it: compact, sorted by key, and in plain decimals.
///
/// A JSON parser takes half of a chart's first load.
fn as_stored(mut body: &[u8]) -> Option<[f64; 6]> {
    let rest = &mut body;
    let decode_requests = member(rest, br#"{"decode_requests":"#, false)?;
    let decode_tokens = member(rest, br#","decode_tokens":"#, false)?;
    let elapsed_ms = member(rest, br#","elapsed_ms":"#, true).unwrap_or(f64::NAN);
    let index = member(rest, br#","index":"#, false)?;
    let prefill_requests = member(rest, br#","prefill_requests":"#, false)?;
    let prefill_tokens = member(rest, br#","prefill_tokens":"#, false)?;
    (*rest == b"}").then_some([index, prefill_requests, prefill_tokens, decode_requests, decode_tokens, elapsed_ms])
}

/// Takes `key` and the number after it from `rest`.
#[inline]
fn member<const N: usize>(rest: &mut &[u8], key: &[u8; N], may_have_point: bool) -> Option<f64> {
    let text = rest.strip_prefix(key)?;
    let (number, length) = decimal(text, may_have_point)?;
    *rest = &text[length..];
    Some(number)
}

fn of_any_json(body: &str) -> [f64; 6] {
    let mut parser = serde_json::Deserializer::from_str(body);
    parser.deserialize_map(Numbers).ok().filter(|_| parser.end().is_ok()).unwrap_or(NONE)
}

struct Numbers;

impl<'de> Visitor<'de> for Numbers {
    type Value = [f64; 6];

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut numbers = NONE;
        while let Some(key) = members.next_key::<Key>()? {
            let Some(slot) = numbers.get_mut(key as usize) else {
                members.next_value::<IgnoredAny>()?;
                continue;
            };
            let number = members.next_value::<Value>()?.as_f64();
            // Adding 0 turns -0 into 0, which SQL groups with it.
            *slot = if matches!(key, Key::ElapsedMs) {
                number.map(|elapsed| elapsed + 0.0)
            } else {
                number.and_then(whole)
            }
            .unwrap_or(f64::NAN);
        }
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_json_parser() {
        let (mut random, mut taken) = (rand_chacha::ChaCha8Rng::seed_from_u64(3), 0);
        for _ in 0..20_000 {
            let [a, b, c, d] = [1, 3, 7, 16]
                .map(|digits| random.random_range(0..10_u64.pow(digits)) / 10_u64.pow(random.random_range(0..4)));
            let elapsed = if random.random_bool(0.9) { format!(r#""elapsed_ms":{b}.{c},"#) } else { String::new() };
            let mut body = format!(
                r#"{{"decode_requests":{a},"decode_tokens":{b},{elapsed}"index":{d},"prefill_requests":{a},"prefill_tokens":{c}}}"#
            );
            if random.random_bool(0.5) {
                let position = random.random_range(0..body.len());
                body.replace_range(
                    position..position + random.random_range(0..2),
                    ["", "0", ".", "-", "e1", " "].choose(&mut random).unwrap(),
                );
            }
            if let Some(numbers) = as_stored(body.as_bytes()) {
                assert_eq!(numbers.map(f64::to_bits), of_any_json(&body).map(f64::to_bits), "{body}");
                taken += 1;
            }
        }
        assert!(taken > 5000, "{taken}");
    }
}
