//! Splits a query into words, numbers, strings and signs.

use std::fmt;

use finelog_model::error::{Error, Result};

/// The most brackets that may be open at once.
const MAX_NESTING: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// Or a duration.
    Number,
    /// With its quotes.
    Text,
    Sign,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub position: Position,
    /// For an opening bracket, how many tokens later its partner comes.
    pub reach: usize,
}

/// A place in the query, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    line: usize,
    column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn error(self, cause: impl fmt::Display) -> Error {
        Error::invalid(format!("{self}: parse error: {cause}"))
    }

    fn after(self, text: &str) -> Self {
        match text.rsplit_once('\n') {
            Some((before, last)) => Self { line: self.line + 1 + before.matches('\n').count(), column: last.len() + 1 },
            None => Self { column: self.column + text.len(), ..self },
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

impl Token<'_> {
    /// Keywords can be written in any case.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        let shown: String = self.text.chars().take(40).collect();
        self.position.error(format_args!("unexpected `{shown}`: expected {wanted}"))
    }
}

/// The tokens of `text`, without comments. Their brackets are balanced.
pub fn split(text: &str) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut open) = (Vec::<Token>::new(), Vec::<usize>::new());
    let (mut rest, mut position) = (text, Position::START);
    while let Some(first) = rest.chars().next() {
        let in_window = open.iter().any(|bracket| tokens[*bracket].is("["));
        let is_of_word =
            |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || (letter == ':' && !in_window);
        let (kind, length) = match first {
            '#' => (None, rest.find('\n').unwrap_or(rest.len())),
            // A query that was pasted from a page can hold no-break spaces, or begin with a byte order mark.
            _ if first.is_whitespace() || first == '\u{feff}' => (None, first.len_utf8()),
            '"' | '\'' | '`' => {
                (Some(Kind::Text), quoted_length(rest).ok_or_else(|| position.error("the string has no end"))?)
            }
            '0'..='9' | '.' => (Some(Kind::Number), number_length(rest)),
            _ if is_of_word(first) => (Some(Kind::Word), rest.find(|letter| !is_of_word(letter)).unwrap_or(rest.len())),
            _ if ["==", "!=", "<=", ">=", "=~", "!~"].iter().any(|sign| rest.starts_with(sign)) => {
                (Some(Kind::Sign), 2)
            }
            _ if "+-*/%^=<>@,:(){}[]".contains(first) => (Some(Kind::Sign), 1),
            '$' => return Err(position.error("unexpected `$`: a variable was not replaced by its value")),
            '“' | '”' | '‘' | '’' => {
                return Err(position.error(format_args!("unexpected `{first}`: use straight quotes")));
            }
            _ => return Err(position.error(format_args!("unexpected character {first:?}"))),
        };
        let (own, after) = rest.split_at(length);
        if let Some(kind) = kind {
            tokens.push(Token { kind, text: own, position, reach: 0 });
            pair_brackets(&mut tokens, &mut open)?;
        }
        (rest, position) = (after, position.after(own));
    }
    match open.last() {
        Some(bracket) => {
            Err(tokens[*bracket].position.error(format_args!("`{}` is never closed", tokens[*bracket].text)))
        }
        None => Ok(tokens),
    }
}

/// Takes note of the last token, if it is a bracket. `open` has the places of those that are not closed yet.
fn pair_brackets(tokens: &mut [Token], open: &mut Vec<usize>) -> Result<()> {
    let Some((last, earlier)) = tokens.split_last_mut() else { return Ok(()) };
    match last.text {
        "(" | "[" | "{" if open.len() == MAX_NESTING => {
            return Err(Error::limit(format!("the query is too deep: brackets may nest {MAX_NESTING} levels")));
        }
        "(" | "[" | "{" => open.push(earlier.len()),
        ")" | "]" | "}" => {
            let fits =
                |place: &usize| matches!((earlier[*place].text, last.text), ("(", ")") | ("[", "]") | ("{", "}"));
            let place = open.pop().filter(fits);
            let place = place.ok_or_else(|| last.position.error(format_args!("`{}` closes nothing", last.text)))?;
            earlier[place].reach = earlier.len() - place;
        }
        _ => {}
    }
    Ok(())
}

fn quoted_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    while let Some((place, byte)) = bytes.next() {
        if byte == quote {
            return Some(place + 1);
        }
        if byte == b'\\' && quote != b'`' {
            bytes.next();
        }
    }
    None
}

fn number_length(text: &str) -> usize {
    let (bytes, is_hexadecimal) = (text.as_bytes(), text.starts_with("0x") || text.starts_with("0X"));
    let belongs = |place: usize| match bytes[place] {
        b'+' | b'-' => !is_hexadecimal && bytes[place - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.',
    };
    (1..bytes.len()).find(|place| !belongs(*place)).unwrap_or(bytes.len())
}
