//! Text that other programs wrote: matching it, cleaning it and quoting it in a message.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Matches a terminal's escape sequence.
pub const COLOUR: &str = r"\x1b\[[0-9;?]*[A-Za-z]";

/// Compiles a pattern that is written in the source.
#[expect(clippy::expect_used, reason = "tests use every pattern")]
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The line without a terminal's escape sequences.
pub fn without_colour(line: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(COLOUR));
    ESCAPE.replace_all(line, "")
}

/// The start of foreign text, made safe for a terminal.
pub fn excerpt(text: &str) -> String {
    quotation(text, 60)
}

/// Like [`excerpt`], with up to `length` characters.
pub fn quotation(text: &str, length: usize) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(length).collect();
    format!("`{start}{}`", if characters.next().is_some() { "..." } else { "" })
}
