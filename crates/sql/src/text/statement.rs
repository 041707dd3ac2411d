//! Parses a user's SQL, refuses all that is not a read, and finds the tables it reads.

use std::ops::{ControlFlow, Range};

use datafusion::sql::parser::{self, DFParserBuilder};
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Query, Select, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::DuckDbDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Location;
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::VIEWS;
use finelog_model::labels::Filter;

use super::hints::{self, Hints};
use super::size_limits::{self, MAX_SQL_NESTING, Reads, too_deep};
use super::tokens::{Lexeme, lex, normalized, parenthesized};

const GENERATORS: [&str; 3] = ["generate_series", "range", "unnest"];

/// A chain such as `a OR b OR c` nests without parentheses, and planning recurses through it.
const MAX_EXPRESSION_DEPTH: usize = 1000;

/// One statement that only reads.
#[derive(Debug)]
pub struct Statement {
    pub sql: String,
    /// The tables and views that it reads, in the order of the text. Its own CTEs are not among them.
    pub(super) references: Vec<Reference>,
    /// The table of a DESCRIBE.
    pub described: Option<String>,
}

#[derive(Debug)]
pub struct Reference {
    /// `telemetry_v1.vllm` is one name, with or without quotes.
    pub name: String,
    /// Where the name and any arguments are in the text.
    pub bytes: Range<usize>,
    pub has_alias: bool,
    /// The arguments of a view, with `None` for one that is not a constant.
    pub arguments: Vec<Option<i64>>,
    pub hints: Hints,
}

impl Statement {
    pub fn parse(sql: String) -> Result<Self> {
        let lexemes = lex(&sql)?;
        size_limits::check_tokens(&lexemes)?;
        let statement = parse_one(&sql)?;
        let mut finder = Finder {
            lexemes: &lexemes,
            ctes: Vec::new(),
            hints: Vec::new(),
            depth: 0,
            reads: Reads::default(),
            references: Vec::new(),
        };
        if let ControlFlow::Break(error) = read_only(&statement)?.visit(&mut finder) {
            return Err(error);
        }
        let mut references = finder.references;
        references.sort_by_key(|reference| reference.bytes.start);
        let described = match read_only(&statement)? {
            ast::Statement::ExplainTable { table_name, .. } => Some(
                table_name.0.iter().filter_map(|part| part.as_ident()).map(normalized).collect::<Vec<_>>().join("."),
            ),
            _ => None,
        };
        Ok(Self { sql, references, described })
    }

    /// The names of the tables and views that the statement reads or describes. A name may come more than once.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.references.iter().map(|reference| reference.name.as_str()).chain(self.described.as_deref())
    }

    /// For each read of `name`, the filters that its select tests, and whether it has arguments.
    pub fn reads_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a [Filter], bool)> {
        let own = self.references.iter().filter(move |reference| reference.name == name);
        own.map(|reference| (&reference.hints.filters[..], !reference.arguments.is_empty()))
    }

    /// Declares that every select already tests `filters`, so that a view need not scan for other rows.
    pub fn demands(&mut self, filters: &[Filter]) {
        for reference in &mut self.references {
            reference.hints.filters = filters.to_vec();
        }
    }
}

pub fn parse_one(sql: &str) -> Result<parser::Statement> {
    let statements = DFParserBuilder::new(sql)
        .with_dialect(&DuckDbDialect {})
        .with_recursion_limit(2 * MAX_SQL_NESTING)
        .build()
        .and_then(|mut parser| parser.parse_statements());
    let mut statements = statements.map_err(|error| match error.find_root() {
        datafusion::error::DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => syntax_error(cause),
            ParserError::RecursionLimitExceeded => too_deep(MAX_SQL_NESTING),
        },
        other => Error::invalid(format!("SQL syntax error: {}", other.strip_backtrace())),
    })?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(statement), true) => Ok(statement),
        (Some(_), false) => Err(Error::invalid("the SQL holds several statements: send one query at a time")),
        (None, _) => Err(Error::invalid("the SQL is empty")),
    }
}

fn syntax_error(cause: &str) -> Error {
    let is_at_cluster = cause.to_lowercase().contains("found: cluster at ");
    let hint = if is_at_cluster { ". cluster is a keyword: write the column as \"cluster\"" } else { "" };
    Error::invalid(format!("SQL syntax error: {cause}{hint}"))
}

fn refuse(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the data source is read-only: {what} is not allowed, only SELECT, EXPLAIN and DESCRIBE"))
}

fn first_word(statement: &impl ToString) -> String {
    statement.to_string().split_whitespace().next().unwrap_or_default().to_uppercase()
}

fn read_only(statement: &parser::Statement) -> Result<&ast::Statement> {
    match statement {
        parser::Statement::Statement(statement) => Ok(statement),
        parser::Statement::Explain(explain) => read_only(&explain.statement),
        other => Err(refuse(first_word(other))),
    }
}

struct Cte {
    name: String,
    in_scope_from: Location,
    text: (Location, Location),
}

struct Finder<'a> {
    lexemes: &'a [Lexeme],
    /// The CTEs of each enclosing query.
    ctes: Vec<Vec<Cte>>,
    /// What the enclosing selects demand of the table whose name is at a location.
    hints: Vec<(Location, Hints)>,
    depth: usize,
    reads: Reads,
    references: Vec<Reference>,
}

impl Finder<'_> {
    fn position(&self, ident: &Ident) -> Option<usize> {
        self.lexemes.binary_search_by_key(&ident.span.start, |lexeme| lexeme.location).ok()
    }

    fn reference(
        &mut self,
        name: &ast::ObjectName,
        has_alias: bool,
        arguments: Option<&ast::TableFunctionArgs>,
    ) -> Result<()> {
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return Err(refuse(name)) };
        let joined = parts.iter().map(|part| normalized(part)).collect::<Vec<_>>().join(".");
        if first.quote_style == Some('\'') || joined.contains('/') {
            return Err(refuse(format_args!("reading the file or URL {name}")));
        }
        let is_generator = arguments.is_some() && !VIEWS.contains(&joined.as_str());
        if is_generator && !GENERATORS.contains(&joined.as_str()) {
            return Err(refuse(format_args!("the table function {joined}")));
        }
        let at = first.span.start;
        let cte =
            self.ctes.iter().flatten().rfind(|cte| parts.len() == 1 && cte.name == joined && cte.in_scope_from < at);
        let is_cte = cte.is_some();
        self.reads.add(at, cte.map(|cte| cte.text))?;
        if is_generator || (is_cte && arguments.is_none()) {
            return Ok(());
        }
        let lost = || Error::internal(format!("the table {name} is not in the SQL's text"));
        let (start, mut end) = self.position(first).zip(self.position(last)).ok_or_else(lost)?;
        if arguments.is_some() {
            end += 1 + parenthesized(&self.lexemes[end + 1..]).ok_or_else(lost)?.0;
        }
        let hints =
            self.hints.iter().position(|(location, _)| *location == at).map(|found| self.hints.swap_remove(found).1);
        self.references.push(Reference {
            name: joined,
            bytes: self.lexemes[start].bytes.start..self.lexemes[end].bytes.end,
            has_alias,
            arguments: arguments.iter().flat_map(|arguments| &arguments.args).map(hints::argument).collect(),
            hints: hints.unwrap_or_default(),
        });
        Ok(())
    }
}

impl Visitor for Finder<'_> {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Error> {
        match statement {
            ast::Statement::Query(_) | ast::Statement::Explain { .. } | ast::Statement::ExplainTable { .. } => {
                ControlFlow::Continue(())
            }
            other => ControlFlow::Break(refuse(first_word(other))),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| {
            with.cte_tables.iter().map(|cte| {
                let text = (cte.alias.name.span.start, cte.closing_paren_token.0.span.start);
                Cte {
                    name: normalized(&cte.alias.name),
                    in_scope_from: if with.recursive { text.0 } else { text.1 },
                    text,
                }
            })
        });
        self.ctes.push(ctes.collect());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &Query) -> ControlFlow<Error> {
        self.ctes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return ControlFlow::Break(refuse("SELECT INTO"));
        }
        self.hints.extend(Hints::of(select));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        let outcome = match factor {
            TableFactor::Table { name, alias, args, .. } => self.reference(name, alias.is_some(), args.as_ref()),
            TableFactor::Function { name, .. } if !GENERATORS.contains(&name.to_string().to_lowercase().as_str()) => {
                Err(refuse(format_args!("LATERAL {name}")))
            }
            _ => Ok(()),
        };
        outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_expr(&mut self, _expr: &Expr) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            ControlFlow::Break(too_deep(MAX_EXPRESSION_DEPTH))
        } else {
            ControlFlow::Continue(())
        }
    }

    fn post_visit_expr(&mut self, _expr: &Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_but_a_read_is_refused_also_under_explain() {
        for sql in [
            "CREATE TABLE t AS SELECT 1",
            "CREATE VIEW v AS SELECT 1",
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'x.csv'",
            "DROP TABLE telemetry_v1",
            "INSERT INTO telemetry_v1 SELECT * FROM telemetry_v1",
            "UPDATE telemetry_v1 SET value = 0",
            "DELETE FROM telemetry_v1",
            "WITH x AS (SELECT 1) INSERT INTO t SELECT * FROM x",
            "COPY (SELECT 1) TO 'x.csv'",
            "SET datafusion.execution.batch_size = 1",
            "RESET datafusion.execution.batch_size",
            "PREPARE p AS SELECT 1",
            "SELECT 1 AS a INTO t",
            "SELECT * FROM 'x.csv'",
            "SELECT * FROM \"s3://bucket/x.parquet\"",
            "SELECT (SELECT 1 FROM read_parquet('x.parquet'))",
        ] {
            for prefix in ["", "EXPLAIN ", "EXPLAIN ANALYZE "] {
                let error = Statement::parse(format!("{prefix}{sql}")).unwrap_err().to_string();
                assert!(error.contains("read-only"), "{prefix}{sql}: {error}");
            }
        }
        assert!(Statement::parse("SELECT 1; DROP TABLE t".into()).unwrap_err().to_string().contains("several"));
    }

    #[test]
    fn finds_tables_but_not_ctes() {
        let sql = "WITH \"模\" AS (SELECT 1), telemetry_v1 AS (SELECT * FROM Telemetry_V1)\n\
                   SELECT * FROM telemetry_v1, \"模\", telemetry_v1.vllm, telemetry_deltas (1, (2)) d, range(3)";
        let statement = Statement::parse(sql.into()).unwrap();
        let found: Vec<_> = statement
            .references
            .iter()
            .map(|found| (&*found.name, &sql[found.bytes.clone()], found.has_alias))
            .collect();
        assert_eq!(
            found,
            [
                ("telemetry_v1", "Telemetry_V1", false),
                ("telemetry_v1.vllm", "telemetry_v1.vllm", false),
                ("telemetry_deltas", "telemetry_deltas (1, (2))", true)
            ]
        );
    }
}
