//! Finds vLLM's own words in a line of its log, whatever wrapped or coloured them.

use std::borrow::Cow;

use super::text::without_colour;

/// The line as plain text. A JSON record, such as Docker's, becomes its other fields and then the one that has `mark`.
pub fn plain<'a>(line: &'a str, mark: &str) -> Cow<'a, str> {
    match flatten_json(line, mark) {
        Some(text) => Cow::Owned(without_colour(&text).into_owned()),
        None => without_colour(line),
    }
}

fn flatten_json(line: &str, mark: &str) -> Option<String> {
    let line = Some(line).filter(|line| line.starts_with('{'))?;
    let record: serde_json::Map<String, serde_json::Value> = serde_json::from_str(line).ok()?;
    let (messages, mut fields): (Vec<&str>, Vec<&str>) =
        record.values().filter_map(|value| value.as_str()).partition(|text| text.contains(mark));
    fields.push(messages.first()?.trim_end());
    Some(fields.join(" "))
}

/// The text before `mark` and the text after it, unless it stands in quotes, as it does in a prompt that was logged.
pub fn around(line: &str, mark: &str) -> Option<(String, String)> {
    if !line.contains(mark) {
        return None;
    }
    let line = plain(line, mark);
    let (before, after) = line.split_once(mark)?;
    // Progress bars end their lines with a carriage return alone.
    let prefix = before.rsplit('\r').next()?;
    (!prefix.contains(['\'', '"'])).then(|| (prefix.to_owned(), after.to_owned()))
}
