//! Tells the files that hold requests by how they begin, and reads them.

use std::borrow::Cow;
use std::sync::LazyLock;

use finelog_model::error::{Error, Result};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;

use super::{aiperf, bench_serve, guidellm, profile, spans};
use crate::replica::Replica;
use crate::report::{Flaw, counted};
use crate::row::Row;
use finelog_vllm::log::text::pattern;

/// How much of a file's beginning [`Format::of`] should see.
pub const HEAD_BYTES: u64 = 1 << 16;

/// Such a file is read whole, so it may be no larger than this when unpacked.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Spans,
    SpansAsJson,
    BenchServe,
    GuideLlm,
    AiPerf,
    Profile,
}

/// What was read of one file.
#[derive(Default)]
pub struct Found {
    pub rows: Vec<Row>,
    pub warnings: Vec<(Flaw, String)>,
    /// What is wrong with the first record that could not be read, and how many there are.
    damage: Option<(Error, u64)>,
}

impl Found {
    /// Keeps the row, or counts the record at `place` as damaged.
    pub(super) fn add(&mut self, place: impl FnOnce() -> String, outcome: Result<Row>) {
        match outcome {
            Ok(row) => self.rows.push(row),
            Err(error) => self.damaged(place, error),
        }
    }

    pub(super) fn damaged(&mut self, place: impl FnOnce() -> String, error: Error) {
        self.damage.get_or_insert_with(|| (error.within(place()), 0)).1 += 1;
    }

    /// Why some of the file is not among the rows.
    pub fn damage(&self) -> Option<Error> {
        self.damage.as_ref().map(|(first, count)| match count - 1 {
            0 => first.clone(),
            more => Error::invalid(format!("{first} (and {})", counted(more, "more unreadable record"))),
        })
    }
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        static KEY: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#""(?:(resourceSpans)|(benchmarks)|(request_start_ns)|(total_input_tokens|num_prompts|ttfts))"\s*:"#,
            )
        });
        // An export begins with the tag of its first field, which is a line feed. The tag of a second field is no text.
        if head.first() == Some(&b'\n') && head.iter().take(512).any(|byte| *byte == 0x12) {
            return Some(Self::Spans);
        }
        let head = String::from_utf8_lossy(head);
        let head = without_mark(&head).trim_start();
        let is_json = head.trim_start_matches('[').trim_start().starts_with('{');
        if !is_json {
            return profile::is_table(head).then_some(Self::Profile);
        }
        let found = KEY.captures(head)?;
        let formats = [Self::SpansAsJson, Self::GuideLlm, Self::AiPerf, Self::BenchServe];
        formats.into_iter().zip(found.iter().skip(1)).find_map(|(format, key)| key.map(|_| format))
    }

    /// `given_ms` is the time that the user gave the file.
    pub fn read(self, bytes: &[u8], replica: &Replica, given_ms: Option<i64>) -> Result<Found> {
        let (mut found, text) = (Found::default(), String::from_utf8_lossy(bytes));
        let text = without_mark(&text);
        let add_spans = |export, found: &mut Found| {
            spans::rows(&export, replica).into_iter().for_each(|row| found.add(|| "a span".into(), row));
        };
        match self {
            Self::Spans => add_spans(spans::decode(bytes)?, &mut found),
            Self::SpansAsJson => documents(text, &mut found, |_, export, found| add_spans(export, found)),
            Self::BenchServe => bench_serve::read(text, replica, given_ms, &mut found),
            Self::GuideLlm => guidellm::read(text, replica, &mut found),
            Self::AiPerf => aiperf::read(text, replica, &mut found),
            Self::Profile => profile::read(text, replica, &mut found)?,
        }
        if given_ms.is_some() && self != Self::BenchServe {
            found
                .warnings
                .push((Flaw::UnusedTime, "the file has its own times, so the one after @ is not used".into()));
        }
        Ok(found)
    }
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Calls `each` with the first line and the content of each JSON document of `text`, or of each item of its one list.
///
/// After a damaged document, it goes on at the next line that begins one.
pub(super) fn documents<T: DeserializeOwned>(
    text: &str,
    found: &mut Found,
    mut each: impl FnMut(usize, T, &mut Found),
) {
    let text = without_python_numbers(text);
    let unreadable = |cause: &serde_json::Error| match cause.is_eof() {
        true => Error::invalid("the JSON is cut short"),
        false => Error::invalid(format!("the JSON that begins here cannot be read: {cause}")),
    };
    if text.trim_start().starts_with('[') {
        return match serde_json::from_str::<Vec<T>>(&text) {
            Ok(items) => items.into_iter().for_each(|item| each(1, item, found)),
            Err(cause) => found.damaged(|| "line 1".into(), unreadable(&cause)),
        };
    }
    let (mut rest, mut line) = (&*text, 1);
    while !rest.is_empty() {
        let length = match rest.len() - rest.trim_start().len() {
            0 => {
                let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
                match stream.next() {
                    Some(Ok(document)) => {
                        each(line, document, found);
                        stream.byte_offset()
                    }
                    Some(Err(cause)) => {
                        found.damaged(|| format!("line {line}"), unreadable(&cause));
                        rest.find("\n{").map_or(rest.len(), |end| end + 1)
                    }
                    None => rest.len(),
                }
            }
            blank => blank,
        };
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. They become null.
fn without_python_numbers(text: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\\n]|\\.)*"|NaN|-?Infinity"#));
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    TOKEN
        .replace_all(text, |found: &Captures<'_>| if found[0].starts_with('"') { &found[0] } else { "null" }.to_owned())
}
