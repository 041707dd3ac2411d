//! Parses the lines in which a starting vLLM gives its settings.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::settings::{KV_CACHE_TOKENS, MAX_LORAS, MAX_MODEL_LEN, MAX_NUM_BATCHED_TOKENS, STARTED_AT, Setting};
use finelog_model::time::format_time;
use regex::Regex;

use super::text::pattern;
use super::wrapping::around;

/// The lines with the command's arguments, in new and in old releases. Each begins a run.
pub const ARGUMENTS: [&str; 2] = ["non-default args: {", "args: Namespace("];

/// The text before a number, and the setting that the number is.
const NUMBERS: [(&str, &str); 3] = [
    ("Chunked prefill is enabled with max_num_batched_tokens=", MAX_NUM_BATCHED_TOKENS),
    ("KV cache size: ", KV_CACHE_TOKENS),
    ("Maximum concurrency for ", MAX_MODEL_LEN),
];

const CONFIGURATION: &str = "LLM engine (v";

/// A line of settings has one of these.
pub fn marks() -> impl Iterator<Item = &'static str> {
    ARGUMENTS.into_iter().chain([CONFIGURATION]).chain(NUMBERS.map(|(mark, _)| mark))
}

#[derive(Debug, PartialEq)]
pub struct SettingsLine {
    pub prefix: String,
    pub settings: Vec<Setting>,
    pub begins_run: bool,
}

impl SettingsLine {
    /// Brings the `values` of a run up to this line, which was logged at `time_ms`.
    pub fn update(&self, values: &mut BTreeMap<String, String>, time_ms: Option<i64>) {
        if self.begins_run {
            *values = time_ms.map(|ms| (STARTED_AT.to_owned(), format_time(ms))).into_iter().collect();
        }
        for Setting { name, value } in &self.settings {
            // Workers print the budget again, from a configuration that has only the defaults.
            if name != MAX_NUM_BATCHED_TOKENS || !values.contains_key(name) {
                values.insert(name.clone(), value.clone());
            }
        }
    }
}

pub fn parse_line(line: &str) -> Option<SettingsLine> {
    if let Some((prefix, rest)) = ARGUMENTS.iter().find_map(|mark| around(line, mark)) {
        let items = items(&rest);
        let mut settings = known(&items);
        // The number of slots has a default, and means nothing without LoRA.
        if !items.contains(&("enable_lora", "True")) {
            settings.retain(|setting| setting.name != MAX_LORAS);
            settings.extend(Setting::printed(MAX_LORAS, "0"));
        } else if settings.iter().all(|setting| setting.name != MAX_LORAS) {
            settings.extend(Setting::printed(MAX_LORAS, "1"));
        }
        // Other programs print their arguments in the same way.
        return items.iter().any(|(key, _)| key.starts_with("model")).then_some(SettingsLine {
            prefix,
            settings,
            begins_run: true,
        });
    }
    if let Some((prefix, rest)) = around(line, CONFIGURATION) {
        let settings = known(&items(rest.split_once("with config: ")?.1));
        return Some(SettingsLine { prefix, settings, begins_run: false });
    }
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([0-9][0-9,]*)(?: tokens|\.)"));
    let mut found = NUMBERS.iter().filter_map(|(mark, name)| {
        let (prefix, rest) = around(line, mark)?;
        Some((prefix, Setting::printed(name, &NUMBER.captures(&rest)?[1])?))
    });
    let (prefix, first) = found.next()?;
    let settings = std::iter::once(first).chain(found.map(|(_, setting)| setting)).collect();
    Some(SettingsLine { prefix, settings, begins_run: false })
}

fn known(items: &[(&str, &str)]) -> Vec<Setting> {
    items.iter().filter_map(|(key, value)| Setting::printed(key, value)).collect()
}

/// The keys and values at the top level of Python's `a=1, b=[2, 3])` or `'a': 1, 'b': [2, 3]}`. An item that the line's
/// end cuts short is left out.
fn items(text: &str) -> Vec<(&str, &str)> {
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    for (position, character) in text.char_indices() {
        match (quote, character) {
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '\'' | '"') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') if depth > 0 => depth -= 1,
            (None, ',' | ')' | '}') if depth == 0 => {
                let item = text[std::mem::replace(&mut start, position + 1)..position].split_once([':', '=']);
                items.extend(item.map(|(key, value)| (key.trim().trim_matches('\''), value.trim())));
            }
            _ => {}
        }
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Vec<String> {
        let settings = parse_line(line).map(|line| line.settings).unwrap_or_default();
        settings.iter().map(|Setting { name, value }| format!("{name}={value}")).collect()
    }

    #[test]
    fn arguments_give_the_known_settings_of_the_top_level() {
        let new = "INFO non-default args: {'model': 'a, b', 'api_key': ['secret'], 'speculative_config': {'max_model_len': 9}, \
                   'max_num_seqs': 4, 'enable_lora': True}";
        assert_eq!(read(new), ["max_num_seqs=4", "max_loras=1"]);
        let old = "INFO args: Namespace(model='m', max_num_seqs=256, max_num_batched_tokens=None, enable_lora=False, max_loras=1)";
        assert_eq!(read(old), ["max_num_seqs=256", "max_loras=0"]);
        assert_eq!(parse_line("INFO args: Namespace(port=1, max_num_seqs=3)"), None);
    }

    #[test]
    fn later_lines_give_what_vllm_worked_out() {
        let sizes = "INFO GPU KV cache size: 524,288 tokens, Maximum concurrency for 2,048 tokens per request: 256.00x";
        assert_eq!(read(sizes), ["kv_cache_size_tokens=524288", "max_model_len=2048"]);
        assert_eq!(
            read("INFO Chunked prefill is enabled with max_num_batched_tokens=2048."),
            ["max_num_batched_tokens=2048"]
        );
        let config = "INFO Initializing a V1 LLM engine (v0.32.0) with config: model='m', enable_prefix_caching=True, block_size=1";
        assert_eq!(read(config), ["enable_prefix_caching=true"]);
        assert!(read("INFO Chunked prefill is enabled with max_num_batched_tokens=20").is_empty());
    }
}
