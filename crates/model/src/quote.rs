//! The only places where text and numbers become SQL.

use itertools::Itertools;

pub const INFINITY: &str = "CAST('inf' AS DOUBLE)";

/// In this dialect a backslash is an ordinary character.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A finite number, written so that it reads back as the same DOUBLE.
pub fn double(number: f64) -> String {
    if number < 0.0 { format!("({number:?})") } else { format!("{number:?}") }
}

/// An integer that is safe after a minus sign, where `--` would begin a comment.
pub fn integer(number: i64) -> String {
    if number < 0 { format!("({number})") } else { number.to_string() }
}

/// The condition that `expression` is one of `values`.
pub fn one_of<T: AsRef<str>>(expression: &str, values: impl IntoIterator<Item = T>) -> String {
    match values.into_iter().map(|value| literal(value.as_ref())).collect_vec().as_slice() {
        [] => "FALSE".into(),
        [only] => format!("{expression} = {only}"),
        several => format!("{expression} IN ({})", several.iter().join(", ")),
    }
}
