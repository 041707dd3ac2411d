//! Regular expressions as Go reads them, which is how PromQL's are written.

use std::collections::BTreeSet;

use finelog_model::error::{Error, Result};
use finelog_model::labels::{Test, compile_anchored, compile_regex};
use regex::{Regex, RegexBuilder};

/// The most regular expressions that one query may have compiled. A list of literals needs no compiling.
const MAX_COMPILED: usize = 200;

/// The most of them that may compile to more than [`SMALL_BYTES`]. Compiling cannot be interrupted.
const MAX_LARGE: usize = 4;
const SMALL_BYTES: usize = 128 << 10;

/// Counts what a request has had compiled.
#[derive(Debug, Default)]
pub struct Patterns {
    compiled: usize,
    large: usize,
}

impl Patterns {
    /// The test that a whole value matches. A list of literals, such as `(a|b\.c)`, can prune what is read.
    pub fn test(&mut self, pattern: &str) -> Result<Test> {
        match literals(pattern) {
            _ if pattern == ".*" => Ok(Test::Anything),
            Some(values) => Ok(Test::OneOf(values)),
            None => self.compile(pattern).map(Test::Pattern),
        }
    }

    /// Anchored at both ends.
    pub fn compile(&mut self, pattern: &str) -> Result<Regex> {
        self.compiled += 1;
        if self.compiled > MAX_COMPILED {
            return Err(Error::limit(format!(
                "the query has more than the limit of {MAX_COMPILED} regular expressions"
            )));
        }
        let pattern = translate(pattern);
        if let Err(regex::Error::CompiledTooBig(_)) = RegexBuilder::new(&pattern).size_limit(SMALL_BYTES).build() {
            self.large += 1;
        }
        if self.large > MAX_LARGE {
            let kib = SMALL_BYTES >> 10;
            return Err(Error::limit(format!(
                "more than {MAX_LARGE} regular expressions compile to over {kib} KiB: simplify them"
            )));
        }
        compile_anchored(&pattern)
    }
}

/// A regular expression that may match anywhere in a text.
pub fn compile_search(pattern: &str) -> Result<Regex> {
    compile_regex(&translate(pattern))
}

fn literals(pattern: &str) -> Option<BTreeSet<String>> {
    let inner = ["(?:", "("].iter().find_map(|opening| pattern.strip_prefix(opening)?.strip_suffix(')'));
    let (mut all, mut value, mut letters) = (BTreeSet::new(), String::new(), inner.unwrap_or(pattern).chars());
    while let Some(letter) = letters.next() {
        match letter {
            '|' => drop(all.insert(std::mem::take(&mut value))),
            '\\' => value.push(letters.next().filter(char::is_ascii_punctuation)?),
            _ if ".+*?()[]{}^$".contains(letter) => return None,
            _ => value.push(letter),
        }
    }
    all.insert(value);
    Some(all)
}

/// Rewrites what Go and the crate `regex` read differently.
fn translate(pattern: &str) -> String {
    let (mut written, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let (text, length) = match first {
            '\\' => escape(rest),
            '[' if !in_class => {
                in_class = true;
                let opening = if rest.starts_with("[^") { "[^" } else { "[" };
                // A bracket that comes first closes nothing.
                match rest[opening.len()..].starts_with(']') {
                    true => (format!("{opening}\\]"), opening.len() + 1),
                    false => (opening.to_owned(), opening.len()),
                }
            }
            '[' => match rest.strip_prefix("[:").and_then(|name| name.get(..9.min(name.len()))?.find(":]")) {
                Some(name) => (rest[..name + 4].to_owned(), name + 4),
                None => ("\\[".to_owned(), 1),
            },
            ']' if in_class => {
                in_class = false;
                ("]".to_owned(), 1)
            }
            // Doubled in a class, these are operations on sets to the crate.
            '&' | '~' if in_class => (format!("\\{first}"), 1),
            '{' if !in_class && !begins_with_count(rest) => ("\\{".to_owned(), 1),
            _ => (first.to_string(), first.len_utf8()),
        };
        written.push_str(&text);
        rest = &rest[length..];
    }
    written
}

/// The translation of the escape that `text` begins with, and its length there.
fn escape(text: &str) -> (String, usize) {
    let Some(letter) = text.chars().nth(1) else { return ("\\".to_owned(), 1) };
    let own = match letter {
        'Q' => {
            let length = text.find("\\E").unwrap_or(text.len());
            return (regex::escape(&text[2..length]), (length + 2).min(text.len()));
        }
        'p' | 'P' | 'x' if text[2..].starts_with('{') => {
            let length = text.find('}').map_or(text.len(), |closing| closing + 1);
            return (text[..length].to_owned(), length);
        }
        // Alone, a digit other than 0 would be a back-reference, which neither has.
        '0'..='7' if letter == '0' || text[2..].starts_with(|next: char| next.is_digit(8)) => {
            let digits: Vec<u32> = text[1..].chars().take(3).map_while(|digit| digit.to_digit(8)).collect();
            return (format!("\\x{{{:x}}}", digits.iter().fold(0, |code, digit| code * 8 + digit)), 1 + digits.len());
        }
        // Go's classes are of ASCII only.
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => &text[..1 + letter.len_utf8()],
    };
    (own.to_owned(), 1 + letter.len_utf8())
}

/// Whether `text` begins like `{2}`, `{2,}` or `{2,5}`. Any other brace is a literal to Go.
fn begins_with_count(text: &str) -> bool {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let least = digits(&text[1..]);
    let rest = &text[1 + least..];
    least > 0 && rest.strip_prefix(',').map_or(rest, |most| &most[digits(most)..]).starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_grafana_writes_for_several_values_is_a_list() {
        let list = |pattern| literals(pattern).map(|values| values.into_iter().collect::<Vec<_>>().join(" "));
        assert_eq!(list(r"(\/eval\/a\.1|/b\|c)").as_deref(), Some("/b|c /eval/a.1"));
        assert_eq!(list("a|").as_deref(), Some(" a"));
        for pattern in ["a.b", "(a)|(b)", r"a\d", r"(a\)", "(?i)a"] {
            assert_eq!(list(pattern), None, "{pattern}");
        }
    }

    #[test]
    fn patterns_mean_what_they_mean_to_go() {
        for (pattern, matched, unmatched) in [
            (r"\Qa.b\E+", "a.bb", "axb"),
            (r"\0578", "/8", "578"),
            (r"\d+", "12", "١٢"),
            (r"[\w-]+", "a-b", "é"),
            ("a{b}.", "a{b}c", "ab"),
            ("a{2,3}", "aaa", "a{2,3}"),
            ("a{,2}", "a{,2}", "aa"),
            ("[[a]+", "[a", "]"),
            ("[]a]+", "]a", "["),
            ("[[:alpha:]&&]+", "a&", "1"),
            (r"\<.\>", "<\n>", "a"),
            (r"\p{Greek}", "α", "a"),
        ] {
            let test = Patterns::default().test(pattern).unwrap();
            assert!(test.holds(matched) && !test.holds(unmatched), "{pattern}");
        }
        assert!(Patterns::default().test("a)|(b").is_err());
    }
}
