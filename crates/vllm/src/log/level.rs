//! How serious a line is. Finelog stores vLLM's warnings as info, so the line's own word is the better one.

use std::sync::LazyLock;

use finelog_model::quote::literal;
use regex::Regex;

use super::text::{COLOUR, pattern};

/// In the order of Finelog's numbers for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    Unknown,
    Debug,
    Info,
    Warning,
    Error,
    Critical,
}

/// Each level, the commonest first, with its words and with its letter in glog's `W1225 15:06:20`.
const SPELLINGS: [(Level, &str, char); 5] = [
    (Level::Info, "INFO", 'I'),
    (Level::Warning, "WARNING|WARN", 'W'),
    (Level::Error, "ERROR", 'E'),
    (Level::Debug, "DEBUG", 'D'),
    (Level::Critical, "CRITICAL|FATAL", 'F'),
];

/// Only colours, a container's wrapping, the names of processes and a time may come before the word. So a word in a prompt is never taken.
fn patterns() -> [(Level, String); 5] {
    let time = "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,+-]+Z?";
    let container = r#"\{"log":"|std(?:out|err) [FP]"#;
    let before = format!(r"^(?:{COLOUR}|\([^()]*\)|\[rank[0-9]+\]:|{time}|{container}|[ \t])*");
    SPELLINGS.map(|(level, words, letter)| {
        (level, format!(r"{before}(?:(?:{words})[ :\x1b]|{letter}[0-9]{{4}} [0-9]{{2}}:)"))
    })
}

impl Level {
    pub const ALL: [Self; 6] = [Self::Unknown, Self::Debug, Self::Info, Self::Warning, Self::Error, Self::Critical];

    /// As Grafana names it.
    pub fn name(self) -> &'static str {
        ["unknown", "debug", "info", "warning", "error", "critical"][self as usize]
    }

    pub fn numbered(number: i64) -> Self {
        Self::ALL.into_iter().find(|level| *level as i64 == number).unwrap_or(Self::Unknown)
    }

    /// The level that a line gives itself.
    pub fn in_line(line: &str) -> Option<Self> {
        static ALL: LazyLock<[(Level, Regex); 5]> =
            LazyLock::new(|| patterns().map(|(level, source)| (level, pattern(&source))));
        ALL.iter().find(|(_, own)| own.is_match(line)).map(|(level, _)| *level)
    }

    /// The level of a line that Finelog stored with the number `stored`.
    pub fn of(line: &str, stored: i64) -> Self {
        Self::in_line(line).unwrap_or(Self::numbered(stored))
    }

    /// [`Self::of`] as SQL, which gives the level's number.
    pub fn sql(line: &str, stored: &str) -> String {
        let case = |(level, source): (Self, String)| {
            format!("\n    WHEN regexp_like({line}, {}) THEN {}", literal(&source), level as u8)
        };
        let last = Self::Critical as u8;
        format!(
            "CASE{}\n    WHEN {stored} BETWEEN 0 AND {last} THEN {stored} ELSE 0 END",
            patterns().map(case).concat()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lines_own_level_wins_wherever_it_was_wrapped() {
        for (line, expected) in [
            ("WARNING 03-14 09:26:53 [vllm.py:1] Enforce eager set", Level::Warning),
            ("(EngineCore_DP1 pid=9) ERROR 03-14 09:26:53 [core.py:7] INFO is not it", Level::Error),
            ("\x1b[36m(ServeReplica:a:b pid=7)\x1b[0m (APIServer pid=8) \x1b[33mWARNING\x1b[0m 03-14", Level::Warning),
            ("2026-03-14 09:26:53,850\tCRITICAL scripts.py:489 -- no", Level::Critical),
            ("INFO:     127.0.0.1:1 - \"GET /ERROR HTTP/1.1\" 200 OK", Level::Info),
            ("[rank0]:E0314 09:26:53.825000 26 nccl.cpp:29] timeout", Level::Error),
            ("  File \"x.py\", line 3, in ERROR handler", Level::Debug),
            ("prompt: 'ERROR 03-14 09:26:53 pasted'", Level::Debug),
            (r#"{"log":"(APIServer pid=1) ERROR 03-14 it failed","stream":"stderr"}"#, Level::Error),
            ("2026-03-14T09:26:53.5+01:00 stdout F WARNING 03-14", Level::Warning),
            ("INFORMATION", Level::Debug),
        ] {
            assert_eq!(Level::of(line, 1), expected, "{line}");
        }
        assert_eq!(Level::of("", 17), Level::Unknown);
    }
}
