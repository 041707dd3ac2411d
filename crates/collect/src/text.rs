//! Text that other programs wrote: matching it, cleaning it and quoting it in a message.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Compiles a pattern that is written in the source.
#[expect(clippy::expect_used, reason = "tests use every pattern")]
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The line without a terminal's escape sequences.
pub fn without_colour(line: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]"));
    ESCAPE.replace_all(line, "")
}

/// The start of foreign text, made safe for a terminal.
pub fn excerpt(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(60).collect();
    format!("`{start}{}`", if characters.next().is_some() { "..." } else { "" })
}
