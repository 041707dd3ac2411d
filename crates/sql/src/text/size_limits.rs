//! Refuses SQL that would take too long, or too deep a stack, merely to parse and plan.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use finelog_model::error::{Error, Result};

use super::tokens::Lexeme;

/// The length of a query's SQL, before views are expanded.
const MAX_SQL_BYTES: usize = 1 << 20;

/// The tokens in a query's SQL: its names, keywords, literals and operators.
const MAX_SQL_TOKENS: usize = 100_000;

/// The tables that a query's SQL combines.
const MAX_SQL_RELATIONS: usize = 2000;

/// How deep parentheses and subqueries may nest.
pub const MAX_SQL_NESTING: usize = 100;

pub fn check_length(sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::limit(format!(
            "the SQL is longer than the limit of {} KiB: shorten it, or move long lists of values to filters",
            MAX_SQL_BYTES >> 10
        )));
    }
    Ok(())
}

/// This must come before parsing. The parser builds a chain of any length without recursing, but dropping it recurses.
pub fn check_tokens(lexemes: &[Lexeme]) -> Result<()> {
    if lexemes.len() > MAX_SQL_TOKENS {
        return Err(Error::limit(format!(
            "the SQL has more than the limit of {MAX_SQL_TOKENS} tokens: shorten its lists, or use a pattern"
        )));
    }
    let (mut depth, mut cases, mut chain, mut relations, mut previous) = (0_usize, 0_usize, 0, 0, &Token::EOF);
    for Lexeme { token, .. } in lexemes {
        match token {
            Token::LParen | Token::LBrace => depth += 1,
            Token::LBracket => {
                depth += 1;
                chain = if *previous == Token::RBracket { chain + 1 } else { 0 };
            }
            Token::RParen | Token::RBrace | Token::RBracket => depth = depth.saturating_sub(1),
            // The parser reports too many of these as a syntax error.
            Token::Word(word) if word.keyword == Keyword::CASE => cases += 1,
            Token::Word(word) if word.keyword == Keyword::END => cases = cases.saturating_sub(1),
            Token::Word(word) if word.keyword == Keyword::NOT => chain = if previous == token { chain + 1 } else { 0 },
            Token::Word(word) if [Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT].contains(&word.keyword) => {
                relations += 1
            }
            _ => {}
        }
        if depth.max(cases).max(chain) > MAX_SQL_NESTING {
            return Err(too_deep(MAX_SQL_NESTING));
        }
        previous = token;
    }
    check_relations(relations)
}

pub fn too_deep(limit: usize) -> Error {
    Error::limit(format!(
        "the SQL nests deeper than the limit of {limit} levels: use IN for long lists, and WITH for subqueries"
    ))
}

fn check_relations(count: usize) -> Result<()> {
    if count <= MAX_SQL_RELATIONS {
        return Ok(());
    }
    Err(Error::limit(format!(
        "the SQL combines more than the limit of {MAX_SQL_RELATIONS} tables, counting a WITH query's each time it is used: split the query"
    )))
}

/// The tables that a statement reads. A CTE is planned anew for each use, so a chain of them can double at every link.
#[derive(Default)]
pub struct Reads(Vec<(Location, usize)>);

impl Reads {
    /// Records a read at `at`: of the CTE whose text lies in `body`, or else of a table.
    pub fn add(&mut self, at: Location, body: Option<(Location, Location)>) -> Result<()> {
        let inside = |(from, to): (Location, Location)| {
            self.0.iter().filter(|(read, _)| (from..to).contains(read)).map(|(_, tables)| tables).sum()
        };
        let tables: usize = body.map_or(1, inside);
        self.0.push((at, tables.max(1)));
        check_relations(self.0.iter().map(|(_, tables)| tables).sum())
    }
}
