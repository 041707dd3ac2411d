//! Reads what stands between a selector's braces.

use finelog_model::error::Result;
use finelog_model::labels::{Filter, Test};
use promql_parser::util::unquote_string;

use super::patterns::Patterns;
use super::tokens::{Kind, Token};
use crate::labels::NAME;

#[derive(Debug)]
pub struct Matcher {
    pub filter: Filter,
    /// The value after `=`.
    pub equals: Option<String>,
}

impl Matcher {
    pub fn of_name(name: &str) -> Self {
        Self { filter: Filter::equals(NAME, name), equals: Some(name.to_owned()) }
    }
}

/// `tokens` run from the opening brace to the closing one.
pub fn read(tokens: &[Token], patterns: &mut Patterns) -> Result<Vec<Matcher>> {
    let mut matchers = Vec::new();
    for item in tokens.get(1..).unwrap_or_default().split_inclusive(|token| token.is(",")) {
        match item {
            [closing] if closing.is("}") => {}
            [name, _] if name.kind == Kind::Text => matchers.push(Matcher::of_name(&text(name)?)),
            [key, operator, value, _] => matchers.push(matcher(key, operator, value, patterns)?),
            [key, operator, value, extra, ..] => {
                matcher(key, operator, value, patterns)?;
                return Err(extra.unexpected("`,` or `}`"));
            }
            [.., last] => return Err(last.unexpected("a whole matcher, such as job=\"a\"")),
            [] => {}
        }
    }
    Ok(matchers)
}

fn matcher(key: &Token, operator: &Token, value: &Token, patterns: &mut Patterns) -> Result<Matcher> {
    let key = match key.kind {
        Kind::Text => text(key)?,
        Kind::Word if !key.text.contains(':') => key.text.to_owned(),
        _ => return Err(key.unexpected("a label's name")),
    };
    if !operator.is_any(&["=", "!=", "=~", "!~"]) {
        return Err(operator.unexpected("one of = != =~ !~"));
    }
    let wanted = text(value)?;
    let test = match operator.text.ends_with('~') {
        true => patterns.test(&wanted).map_err(|error| error.within(value.position))?,
        false => Test::OneOf([wanted.clone()].into()),
    };
    let filter = Filter { key, negated: operator.text.starts_with('!'), test };
    Ok(Matcher { filter, equals: operator.is("=").then_some(wanted) })
}

/// The value of a string.
pub fn text(token: &Token) -> Result<String> {
    if token.kind != Kind::Text {
        return Err(token.unexpected("a value in quotes"));
    }
    unquote_string(token.text).map_err(|_| {
        token.position.error(r"the string has a line break or an unknown escape: write \\. for the pattern \.")
    })
}
