//! Takes out of a query the parts that the library does not read, and applies the limits on its size.

use std::collections::{HashMap, VecDeque};

use finelog_model::error::{Error, Result};
use promql_parser::util::escape_string;

use super::durations::{self, Duration};
use super::experimental;
use super::matchers::{self, Matcher};
use super::patterns::Patterns;
use super::tokens::{self, Kind, Position, Token};
use crate::steps::Steps;

const MAX_BYTES: usize = 1 << 20;

/// The parser recurses at most once for each.
const MAX_TOKENS: usize = 10_000;

/// In the outline, `{part="2"}` stands for the third list of matchers, and `2ms` for the second duration.
#[derive(Debug, Default)]
pub struct Parts {
    pub matchers: Vec<Vec<Matcher>>,
    pub durations: Vec<Duration>,
    /// The calls of each name in lower case, in the order of the text.
    pub calls: HashMap<String, VecDeque<Call>>,
}

#[derive(Debug, Default)]
pub struct Call {
    /// That of the name, and then that of each argument.
    pub positions: Vec<Position>,
    /// Whether the first argument begins with `+`. The library drops it, but `+x` is no longer a selector.
    pub has_plus: bool,
}

/// The query's outline, and the parts that were taken out of it.
pub fn take_apart(text: &str, patterns: &mut Patterns) -> Result<(String, Parts)> {
    let too_long = |limit: String| Error::limit(format!("the query is too long: the limit is {limit}"));
    if text.len() > MAX_BYTES {
        return Err(too_long(format!("{} MiB", MAX_BYTES >> 20)));
    }
    let all = tokens::split(text)?;
    match all.len() {
        0 => return Err(Error::invalid("parse error: the query is empty")),
        1..=MAX_TOKENS => {}
        _ => return Err(too_long(format!("{MAX_TOKENS} names, numbers and signs"))),
    }
    let (mut outline, mut parts) = (String::new(), Parts::default());
    let (mut rest, mut follows_operand) = (&all[..], false);
    while let Some(token) = rest.first() {
        let (own, mut after) = rest.split_at(1 + if token.is("(") { 0 } else { token.reach });
        let written = if token.is("{") {
            parts.matchers.push(matchers::read(own, patterns)?);
            format!("{{part=\"{}\"}}", parts.matchers.len() - 1)
        } else if token.is("[") {
            parts.window(token, &own[1..token.reach])?
        } else if token.is("offset") && follows_operand && !after.is_empty() {
            let offset;
            (offset, after) = Duration::read_offset(token, after)?;
            format!("offset {}", parts.duration(offset, token, Duration::ms)?)
        } else if token.is_any(&["anchored", "smoothed"])
            && follows_operand
            && after.first().is_none_or(|next| !next.is("{"))
        {
            return Err(experimental(format_args!("`{}`", token.text)));
        } else if token.kind == Kind::Text {
            // The library would look for escapes in a raw string too.
            format!("\"{}\"", escape_string(&matchers::text(token)?))
        } else if token.kind == Kind::Number {
            durations::number(token)?.to_string()
        } else {
            if let Some(call) = call(rest) {
                parts.calls.entry(token.text.to_ascii_lowercase()).or_default().push_back(call);
            }
            token.text.to_owned()
        };
        outline.extend([&written, " "]);
        follows_operand = match token.kind {
            Kind::Sign => token.is_any(&["{", "[", ")"]),
            _ => !token.is_any(&["and", "or", "unless", "atan2", "bool", "group_left", "group_right"]),
        };
        rest = after;
    }
    Ok((outline, parts))
}

impl Parts {
    /// The outline of `[5m]`, `[1h:]` or `[1h:1m]`.
    fn window(&mut self, bracket: &Token, inside: &[Token]) -> Result<String> {
        let mut outline = |tokens| self.duration(Duration::read(bracket, tokens)?, bracket, Duration::positive_ms);
        Ok(match inside.iter().position(|token| token.is(":")).map(|colon| (&inside[..colon], &inside[colon + 1..])) {
            None => format!("[{}]", outline(inside)?),
            Some((width, [])) => format!("[{}:]", outline(width)?),
            Some((width, step)) => format!("[{}:{}]", outline(width)?, outline(step)?),
        })
    }

    /// Keeps a duration, and gives what stands for it. A constant one must pass `check` now.
    fn duration(
        &mut self,
        duration: Duration,
        at: &Token,
        check: fn(&Duration, Steps) -> Result<i64>,
    ) -> Result<String> {
        if duration.is_constant() {
            check(&duration, Steps::instant(0)?).map_err(|error| at.position.error(error))?;
        }
        self.durations.push(duration);
        Ok(format!("{}ms", self.durations.len()))
    }
}

/// The call that `tokens` begin with, if they do.
fn call(tokens: &[Token]) -> Option<Call> {
    let (name, mut rest) = tokens.split_first().filter(|(name, _)| name.kind == Kind::Word)?;
    if let [grouping, labels, ..] = rest
        && grouping.is_any(&["by", "without"])
    {
        rest = rest.get(2 + labels.reach..)?;
    }
    let reach = rest.first().filter(|bracket| bracket.is("("))?.reach;
    let mut inside = &rest[1..reach];
    let has_plus = inside.iter().find(|token| !token.is("(")).is_some_and(|token| token.is("+"));
    let (mut positions, mut begins_argument) = (vec![name.position], true);
    while let Some(token) = inside.first() {
        if begins_argument {
            positions.push(token.position);
        }
        (inside, begins_argument) = (&inside[1 + token.reach..], token.is(","));
    }
    Some(Call { positions, has_plus })
}
