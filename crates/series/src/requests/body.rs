//! Reads a request's body in one pass over its JSON.

use std::borrow::Cow;

use finelog_vllm::requests::{ERROR_KEY, ID_KEY, Number};
use serde_json::Value;

use crate::json_numbers::{decimal, whole};

/// As `json_get_float` and `json_get` give them, with NaN and the empty string for NULL.
#[derive(Debug)]
pub struct Body<'a> {
    /// In the order of [`Number::ALL`].
    pub numbers: [f64; 8],
    pub id: Cow<'a, str>,
    pub error: Cow<'a, str>,
}

impl<'a> Body<'a> {
    pub fn read(json: &'a str) -> Self {
        let mut body = as_stored(json).unwrap_or_else(|| of_any_json(json));
        for (number, key) in body.numbers.iter_mut().zip(Number::ALL) {
            // Adding 0 turns -0 into 0, which SQL groups with it.
            *number = if key.is_whole() { whole(*number).unwrap_or(f64::NAN) } else { *number + 0.0 };
        }
        body
    }
}

/// A body as `collect` and a Finelog server store it: compact, sorted by key, in plain decimals and without escapes.
fn as_stored(json: &str) -> Option<Body<'_>> {
    let rest = &mut json.strip_prefix('{')?;
    let mut numbers = [f64::NAN; 8];
    let mut number = |rest: &mut &str, key: Number| {
        if let Some(after) = after_key(rest, key.key()) {
            let (value, length) = decimal(after.as_bytes(), true)?;
            numbers[key as usize] = value;
            *rest = after_member(after.get(length..)?)?;
        }
        Some(())
    };
    number(rest, Number::Decode)?;
    let error = text(rest, ERROR_KEY)?;
    number(rest, Number::FirstToken)?;
    number(rest, Number::Latency)?;
    number(rest, Number::OutputTokens)?;
    number(rest, Number::Prefill)?;
    number(rest, Number::PromptTokens)?;
    number(rest, Number::Queue)?;
    let id = text(rest, ID_KEY)?;
    number(rest, Number::StartMs)?;
    (*rest == "}").then_some(Body { numbers, id: id.into(), error: error.into() })
}

#[inline(always)]
fn after_key<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.strip_prefix('"')?.strip_prefix(key)?.strip_prefix("\":")
}

/// The next member, or the closing brace.
#[inline(always)]
fn after_member(text: &str) -> Option<&str> {
    if text == "}" { Some(text) } else { text.strip_prefix(',').filter(|next| next.starts_with('"')) }
}

/// Takes the member `key` from `rest`. It is empty if another comes first.
#[inline(always)]
fn text<'a>(rest: &mut &'a str, key: &str) -> Option<&'a str> {
    let Some(after) = after_key(rest, key) else { return Some("") };
    let after = after.strip_prefix('"')?;
    let (value, after) = after.split_at(after.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?);
    *rest = after_member(after.strip_prefix('"')?)?;
    Some(value)
}

fn of_any_json(json: &str) -> Body<'static> {
    let members: Value = serde_json::from_str(json).unwrap_or_default();
    let text = |key| match &members[key] {
        Value::Null => Cow::Borrowed(""),
        Value::String(text) => text.clone().into(),
        other => other.to_string().into(),
    };
    let numbers = Number::ALL.map(|number| members[number.key()].as_f64().unwrap_or(f64::NAN));
    Body { numbers, id: text(ID_KEY), error: text(ERROR_KEY) }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_json_parser() {
        let (mut random, mut taken) = (rand_chacha::ChaCha8Rng::seed_from_u64(4), 0);
        for _ in 0..20_000 {
            let numbers =
                Number::ALL.map(|key| (key.key(), (random.random_range(0..99_999_999) as f64 / 1e6).to_string()));
            let members = numbers.into_iter().chain([(ID_KEY, r#""é-1""#.into()), (ERROR_KEY, r#""x""#.into())]);
            let members = members.sorted().filter(|_| random.random_bool(0.8));
            let mut json: Vec<char> =
                format!("{{{}}}", members.map(|(key, value)| format!(r#""{key}":{value}"#)).join(","))
                    .chars()
                    .collect();
            if random.random_bool(0.6) {
                let position = random.random_range(0..json.len());
                let other = ["", "0", ".", "-", "e1", " ", ",", "\"", "\\", "}", "\n"].choose(&mut random).unwrap();
                json.splice(position..position + random.random_range(0..2), other.chars());
            }
            let json: String = json.into_iter().collect();
            if let Some(body) = as_stored(&json) {
                assert_eq!(format!("{body:?}"), format!("{:?}", of_any_json(&json)), "{json}");
                taken += 1;
            }
        }
        assert!(taken > 8000, "{taken}");
    }
}
