//! SQL text with its tokens' byte positions.
//!
//! SQL is rewritten by splicing text. Printing a parsed statement would lose its layout and comments,
//! and sqlparser does not print every string literal as it was read.

use std::ops::Range;

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::dialect::DuckDbDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};
use finelog_model::error::{Error, Result};

#[derive(Debug)]
pub struct Lexeme {
    pub token: Token,
    pub location: Location,
    pub bytes: Range<usize>,
}

/// The tokens of `sql`, without white space and comments.
pub fn lex(sql: &str) -> Result<Vec<Lexeme>> {
    let tokens = Tokenizer::new(&DuckDbDialect {}, sql)
        .tokenize_with_location()
        .map_err(|error| Error::invalid(format!("SQL syntax error: {error}")))?;
    let (mut characters, mut at) = (sql.char_indices().peekable(), Location::new(1, 1));
    let mut offset = |wanted: Location| {
        while at < wanted {
            at = match characters.next() {
                Some((_, '\n')) => Location::new(at.line + 1, 1),
                Some(_) => Location::new(at.line, at.column + 1),
                None => break,
            };
        }
        characters.peek().map_or(sql.len(), |(offset, _)| *offset)
    };
    let tokens = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens
        .map(|token| Lexeme {
            bytes: offset(token.span.start)..offset(token.span.end),
            location: token.span.start,
            token: token.token,
        })
        .collect())
}

/// Given lexemes that begin with `(`, the position of its partner and of the commas directly inside.
pub fn parenthesized(lexemes: &[Lexeme]) -> Option<(usize, Vec<usize>)> {
    if lexemes.first()?.token != Token::LParen {
        return None;
    }
    let (mut depth, mut commas) = (0, Vec::new());
    for (position, lexeme) in lexemes.iter().enumerate() {
        match lexeme.token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen if depth == 1 => return Some((position, commas)),
            Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
            Token::Comma if depth == 1 => commas.push(position),
            _ => {}
        }
    }
    None
}

/// `sql[within]` with each of the ascending, separate ranges replaced.
pub fn splice(
    sql: &str,
    within: Range<usize>,
    replacements: impl IntoIterator<Item = (Range<usize>, String)>,
) -> String {
    let (mut spliced, mut copied) = (String::new(), within.start);
    for (range, replacement) in replacements {
        spliced.push_str(sql.get(copied..range.start).unwrap_or_default());
        spliced.push_str(&replacement);
        copied = range.end;
    }
    spliced + sql.get(copied..within.end).unwrap_or_default()
}

/// The name that an identifier stands for: as it is if quoted, and otherwise in lower case.
pub fn normalized(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}
