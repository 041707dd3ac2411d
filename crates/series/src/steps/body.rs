//! Reads all of a step's numbers in one pass over its JSON.

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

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

/// `None` beyond a BIGINT.
fn whole(number: f64) -> Option<f64> {
    (i64::MIN as f64..i64::MAX as f64).contains(&number).then_some(number as i64 as f64)
}
