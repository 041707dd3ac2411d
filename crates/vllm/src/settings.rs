//! The engine's settings: their names, their values as people write them, and the series that hold them.

use finelog_model::error::{Error, Result};
use finelog_model::series::Series;

/// The metric that holds a setting from a log or a flag, in its labels `setting`, `value` and `source`.
pub const METRIC: &str = "engine_setting_info";

/// All the metrics that [`shown_by`] reads.
pub const METRICS: [&str; 3] = [METRIC, "cache_config_info", "lora_requests_info"];

pub const MAX_NUM_SEQS: &str = "max_num_seqs";
pub const MAX_NUM_BATCHED_TOKENS: &str = "max_num_batched_tokens";
/// It is 0 for an engine without LoRA.
pub const MAX_LORAS: &str = "max_loras";
pub const MAX_MODEL_LEN: &str = "max_model_len";
/// The size of the cache, which vLLM works out at its start.
pub const KV_CACHE_TOKENS: &str = "kv_cache_size_tokens";
pub const KV_CACHE_DTYPE: &str = "kv_cache_dtype";
pub const KV_CACHE_MEMORY_BYTES: &str = "kv_cache_memory_bytes";
pub const NUM_GPU_BLOCKS_OVERRIDE: &str = "num_gpu_blocks_override";
pub const GPU_MEMORY_UTILIZATION: &str = "gpu_memory_utilization";
pub const ENABLE_PREFIX_CACHING: &str = "enable_prefix_caching";

/// When the log's run began. It is no setting of vLLM's, and marks where the settings of an earlier run end.
pub const STARTED_AT: &str = "started_at";

/// How many adapters `lora_requests_info` has named as running at once. It is no setting either.
pub const ADAPTERS_IN_USE: &str = "adapters_in_use";

const COUNTS: [&str; 7] = [
    MAX_NUM_SEQS,
    MAX_NUM_BATCHED_TOKENS,
    MAX_LORAS,
    MAX_MODEL_LEN,
    KV_CACHE_TOKENS,
    KV_CACHE_MEMORY_BYTES,
    NUM_GPU_BLOCKS_OVERRIDE,
];

const OTHERS: [&str; 12] = [
    KV_CACHE_DTYPE,
    GPU_MEMORY_UTILIZATION,
    ENABLE_PREFIX_CACHING,
    "async_scheduling",
    "block_size",
    "data_parallel_size",
    "dtype",
    "enable_chunked_prefill",
    "enforce_eager",
    "pipeline_parallel_size",
    "quantization",
    "tensor_parallel_size",
];

const MAX_BYTES: usize = 200;

/// Where a setting was learnt. If they differ, the later one in this list wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Metrics,
    Log,
    Flag,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Log => "log",
            Self::Flag => "flag",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl Setting {
    /// Reads `KEY=VALUE`, where the key may be written as vLLM's flag.
    pub fn parse(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        let (name, value) = (key.trim().trim_start_matches('-').replace('-', "_").to_lowercase(), value.trim());
        if name.is_empty() || value.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::invalid("write KEY=VALUE with vLLM's name, such as max_num_seqs=256"));
        }
        if text.len() > MAX_BYTES {
            return Err(Error::invalid(format!("a setting can have at most {MAX_BYTES} bytes")));
        }
        let value = if COUNTS.contains(&name.as_str()) {
            let count = count(value).filter(|count| *count > 0 || name == MAX_LORAS);
            count
                .ok_or_else(|| Error::invalid(format!("{name} takes a whole number above 0, such as 256")))?
                .to_string()
        } else if ["true", "false"].iter().any(|truth| value.eq_ignore_ascii_case(truth)) {
            value.to_lowercase()
        } else {
            value.to_owned()
        };
        Ok(Self { name, value })
    }

    /// A setting as vLLM prints it, if it is a known one and is set. The others are never kept, since some are secrets.
    pub fn printed(name: &str, value: &str) -> Option<Self> {
        let value = value.trim_matches('\'').trim_start_matches("torch.");
        Self::parse(&format!("{name}={value}")).ok().filter(|setting| setting.is_known() && value != "None")
    }

    pub fn is_known(&self) -> bool {
        COUNTS.iter().chain(&OTHERS).any(|name| *name == self.name)
    }
}

/// A whole number as vLLM's flags take it, where `8k` is 8,000 and `8K` is 8,192, or with commas between thousands.
fn count(text: &str) -> Option<u64> {
    let units = [('k', 1000), ('K', 1 << 10), ('m', 1_000_000), ('M', 1 << 20), ('g', 1_000_000_000), ('G', 1 << 30)];
    let (digits, unit) =
        units.iter().find_map(|(letter, unit)| Some((text.strip_suffix(*letter)?, *unit))).unwrap_or((text, 1));
    let is_grouped = digits.split(',').skip(1).all(|group| group.len() == 3);
    digits.replace(',', "").parse::<u64>().ok().filter(|_| is_grouped)?.checked_mul(unit)
}

/// The settings in the labels of a series of one of the [`METRICS`].
pub fn shown_by(series: &Series) -> (Source, Vec<Setting>) {
    let printed = |name, key| Setting::printed(name, series.label(key));
    match series.name.as_str() {
        METRIC => {
            let source = if series.label("source") == Source::Flag.as_str() { Source::Flag } else { Source::Log };
            (source, vec![Setting { name: series.label("setting").into(), value: series.label("value").into() }])
        }
        "lora_requests_info" => {
            let running = series.label("running_lora_adapters").split(',').filter(|name| !name.is_empty()).count();
            let in_use = Setting { name: ADAPTERS_IN_USE.into(), value: running.to_string() };
            (Source::Metrics, printed(MAX_LORAS, "max_lora").into_iter().chain([in_use]).collect())
        }
        _ => {
            let of_blocks = || {
                let tokens = count(series.label("num_gpu_blocks"))?.checked_mul(count(series.label("block_size"))?)?;
                Setting::printed(KV_CACHE_TOKENS, &tokens.to_string())
            };
            let size = printed(KV_CACHE_TOKENS, KV_CACHE_TOKENS).or_else(of_blocks);
            let same_names = [
                "block_size",
                ENABLE_PREFIX_CACHING,
                GPU_MEMORY_UTILIZATION,
                KV_CACHE_MEMORY_BYTES,
                NUM_GPU_BLOCKS_OVERRIDE,
            ];
            let others = same_names.map(|name| printed(name, name));
            (
                Source::Metrics,
                [size, printed(KV_CACHE_DTYPE, "cache_dtype")].into_iter().chain(others).flatten().collect(),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_as_people_type_it() {
        for (typed, name, value) in [
            ("max_num_seqs=256", "max_num_seqs", "256"),
            ("--max-num-batched-tokens = 8K", "max_num_batched_tokens", "8192"),
            ("max_model_len=32k", "max_model_len", "32000"),
            ("kv_cache_size_tokens=1,048,576", "kv_cache_size_tokens", "1048576"),
            ("enable-prefix-caching=True", "enable_prefix_caching", "true"),
            ("max_loras=0", "max_loras", "0"),
        ] {
            assert_eq!(Setting::parse(typed).unwrap(), Setting { name: name.into(), value: value.into() });
        }
        for typed in ["max_num_seqs", "=4", "max_num_seqs=0", "max_num_seqs=2,5", "max_num_seqs=many", "a b=1"] {
            assert!(Setting::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn only_known_settings_are_taken_from_what_vllm_prints() {
        assert_eq!(Setting::printed("dtype", "torch.float32").unwrap().value, "float32");
        assert_eq!(Setting::printed("api_key", "'secret'"), None);
        assert_eq!(Setting::printed("quantization", "None"), None);
    }
}
