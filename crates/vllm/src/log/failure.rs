//! Finds the line that says why a process died, among the many of its traceback.

use std::sync::LazyLock;

use regex::Regex;

use super::text::pattern;

/// Matches the last line of one of Python's tracebacks. Only the names of processes and the start of an error's line may
/// come before it, so an exception that a prompt quotes is never taken.
pub const EXCEPTION: &str =
    r"^(?:\([^()]*\)|\[rank[0-9]+\]:|(?:ERROR|CRITICAL) [^\]]*\]| )*([A-Za-z_.]*(?:Error|Exception): .*)";

/// What the other processes raise once the engine has died.
const AFTERMATH: [&str; 3] = ["EngineDeadError", "Engine core initialization failed", "Worker failed with error"];

/// The exception in a `line` without colours, unless it only follows from another.
pub fn cause(line: &str) -> Option<&str> {
    static COMPILED: LazyLock<Regex> = LazyLock::new(|| pattern(EXCEPTION));
    let exception = COMPILED.captures(line)?.get(1)?.as_str();
    Some(exception).filter(|_| !is_aftermath(exception))
}

pub fn is_aftermath(line: &str) -> bool {
    AFTERMATH.iter().any(|words| line.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tracebacks_own_last_line_is_a_cause() {
        let memory = "torch.OutOfMemoryError: CUDA out of memory.";
        for before in ["", "[rank1]: ", "(EngineCore pid=7) ERROR 03-14 09:26:53 [core.py:710] "] {
            assert_eq!(cause(&format!("{before}{memory}")), Some(memory));
        }
        for other in [
            "(APIServer pid=6) ERROR 03-14 09:26:53 [async_llm.py:480] vllm.v1.engine.exceptions.EngineDeadError: see above",
            "(APIServer pid=6) INFO 03-14 09:26:53 [logger.py:40] Received request: prompt: 'ValueError: why?'",
            "(EngineCore pid=7) ERROR 03-14 09:26:53 [core.py:710]     raise RuntimeError(message)",
        ] {
            assert_eq!(cause(other), None, "{other}");
        }
    }
}
