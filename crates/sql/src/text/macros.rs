//! Grafana-style macros. They expand here, because alert rules never pass through the browser.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Token;
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::{self, Columns};
use finelog_model::labels::{ALL_VALUES, Filter};
use finelog_model::quote::integer;
use finelog_model::time::{Step, TimeRange, parse_duration};
use serde::Serialize;

use super::positions::in_written_sql;
use super::size_limits::{MAX_SQL_NESTING, check_length};
use super::statement::Statement;
use super::tokens::{Lexeme, lex, parenthesized, splice};

#[derive(Debug, Serialize)]
pub struct Macro {
    name: &'static str,
    usage: &'static str,
    description: &'static str,
}

#[rustfmt::skip]
pub const MACROS: [Macro; 8] = [
    Macro { name: "$__timeFilter", usage: "$__timeFilter(timestamp_ms)", description: "Keeps the rows in the time range." },
    Macro { name: "$__timeFrom", usage: "$__timeFrom", description: "The start of the range, in epoch milliseconds." },
    Macro { name: "$__timeTo", usage: "$__timeTo", description: "The end of the range, in epoch milliseconds." },
    Macro { name: "$__timeGroup", usage: "$__timeGroup(timestamp_ms[, 5m])", description: "The start of the row's step, in epoch milliseconds." },
    Macro { name: "$__interval", usage: "$__interval", description: "The step, as an INTERVAL." },
    Macro { name: "$__interval_ms", usage: "$__interval_ms", description: "The step, in milliseconds." },
    Macro { name: "$__conditionalAll", usage: "$__conditionalAll(condition, $variable)", description: "The condition, or TRUE when the variable is set to All." },
    Macro { name: "$__adHocFilters", usage: "$__adHocFilters", description: "The ad hoc filters as a condition. Without it they apply to the views and to every telemetry table." },
];

pub struct Macros<'a> {
    pub range: TimeRange,
    pub step: Step,
    pub ad_hoc_filters: &'a [Filter],
}

pub struct Expanded<'a> {
    written: &'a str,
    replacements: Vec<(Range<usize>, String)>,
    sql: String,
    /// Whether the SQL places the ad hoc filters itself.
    pub placed_ad_hoc_filters: bool,
    /// Whether any macro gave an end of the time range.
    pub uses_range: bool,
}

impl Expanded<'_> {
    /// A syntax error names its place in the SQL as it was written.
    pub fn parse(&self) -> Result<Statement> {
        Statement::parse(self.sql.clone())
            .map_err(|error| in_written_sql(error, self.written, &self.replacements, &self.sql))
    }
}

impl Macros<'_> {
    pub fn expand<'a>(&self, sql: &'a str) -> Result<Expanded<'a>> {
        let sql = sql.strip_prefix('\u{feff}').unwrap_or(sql);
        check_length(sql)?;
        let lexemes = lex(sql)?;
        let uses = |names: &[&str]| lexemes.iter().filter_map(macro_name).any(|name| names.contains(&name));
        let (placed_ad_hoc_filters, uses_range) =
            (uses(&["$__adHocFilters"]), uses(&["$__timeFilter", "$__timeFrom", "$__timeTo"]));
        let replacements = Expander { macros: self, sql }.replacements(&lexemes, 0)?;
        let expanded = splice(sql, 0..sql.len(), replacements.iter().cloned());
        check_length(&expanded)?;
        Ok(Expanded { written: sql, replacements, sql: expanded, placed_ad_hoc_filters, uses_range })
    }
}

fn macro_name(lexeme: &Lexeme) -> Option<&str> {
    match &lexeme.token {
        Token::Placeholder(name) if name.starts_with('$') => Some(name),
        _ => None,
    }
}

struct Expander<'a> {
    macros: &'a Macros<'a>,
    sql: &'a str,
}

impl Expander<'_> {
    fn replacements(&self, mut lexemes: &[Lexeme], depth: usize) -> Result<Vec<(Range<usize>, String)>> {
        if depth > MAX_SQL_NESTING {
            return Err(Error::limit(format!("macros nest deeper than the limit of {MAX_SQL_NESTING}: flatten them")));
        }
        let mut replacements = Vec::new();
        while let Some((first, rest)) = lexemes.split_first() {
            lexemes = rest;
            let Some(name) = macro_name(first) else { continue };
            let (mut end, mut arguments) = (first.bytes.end, Vec::new());
            if let Some((close, commas)) = parenthesized(rest) {
                let mut start = 1;
                for stop in commas.into_iter().chain([close]).filter(|_| close > 1) {
                    arguments.push(&rest[start..stop]);
                    start = stop + 1;
                }
                (end, lexemes) = (rest[close].bytes.end, &rest[close + 1..]);
            }
            let replacement = self.call(name, &arguments, depth + 1)?;
            check_length(&replacement)?;
            replacements.push((first.bytes.start..end, replacement));
        }
        Ok(replacements)
    }

    fn text(&self, argument: &[Lexeme], depth: usize) -> Result<String> {
        let bytes = argument.first().zip(argument.last()).map(|(first, last)| first.bytes.start..last.bytes.end);
        Ok(splice(self.sql, bytes.unwrap_or_default(), self.replacements(argument, depth)?))
    }

    fn operand(&self, argument: &[Lexeme], depth: usize) -> Result<String> {
        let text = self.text(argument, depth)?;
        let is_column = argument.iter().all(|lexeme| matches!(lexeme.token, Token::Word(_) | Token::Period));
        Ok(if is_column && !text.contains(char::is_whitespace) { text } else { format!("({text})") })
    }

    fn call(&self, name: &str, arguments: &[&[Lexeme]], depth: usize) -> Result<String> {
        let Macros { range, step, ad_hoc_filters } = *self.macros;
        let (from, to) = (integer(range.from()), integer(range.to()));
        let group = |column: &[Lexeme], step: Step| {
            self.operand(column, depth).map(|column| format!("({column} - {column} % {})", step.ms()))
        };
        match (name, arguments) {
            ("$__timeFrom", []) => Ok(from),
            ("$__timeTo", []) => Ok(to),
            ("$__interval_ms", []) => Ok(step.ms().to_string()),
            ("$__interval", []) => Ok(format!("INTERVAL '{} milliseconds'", step.ms())),
            ("$__timeFilter", [column]) => {
                self.operand(column, depth).map(|column| format!("({column} >= {from} AND {column} < {to})"))
            }
            ("$__timeGroup", [column]) => group(column, step),
            ("$__timeGroup", [column, step]) => group(column, self.step(step)?),
            ("$__conditionalAll", [condition, values @ ..]) if !values.is_empty() => {
                if values.iter().any(|value| is_all(value, values.len())) {
                    Ok("TRUE".into())
                } else {
                    self.text(condition, depth).map(|condition| format!("({condition})"))
                }
            }
            ("$__adHocFilters", []) => Ok(match label_sql::conditions(ad_hoc_filters, Columns::Stored).as_slice() {
                [] => "TRUE".into(),
                conditions => format!("({})", conditions.join(" AND ")),
            }),
            _ => Err(misuse(name)),
        }
    }

    /// The browser turns `$__interval` into text such as `10m`, and an alert rule leaves it alone.
    fn step(&self, argument: &[Lexeme]) -> Result<Step> {
        let text = match argument {
            [Lexeme { token: Token::SingleQuotedString(text), .. }] => text.clone(),
            lexemes => lexemes.iter().map(|lexeme| lexeme.token.to_string()).collect(),
        };
        match text.as_str() {
            "$__interval" | "$__interval_ms" => Ok(self.macros.step),
            text => text.parse().or_else(|_| parse_duration(text)).and_then(Step::new),
        }
        .map_err(|error| error.within("the step of $__timeGroup"))
    }
}

fn is_all(value: &[Lexeme], values: usize) -> bool {
    match value {
        [] => true,
        [Lexeme { token: Token::Placeholder(text) | Token::SingleQuotedString(text), .. }] => {
            text == ALL_VALUES || (text.is_empty() && values == 1)
        }
        _ => false,
    }
}

fn misuse(name: &str) -> Error {
    Error::invalid(match MACROS.iter().find(|known| known.name == name) {
        Some(known) => format!("{name} has the wrong arguments: write {}", known.usage),
        None if name == ALL_VALUES => {
            "a variable is set to All: wrap its condition in $__conditionalAll(condition, $variable)".into()
        }
        None if name.starts_with("$__") => {
            format!("unknown macro {name}: use {}", MACROS.map(|known| known.name).join(", "))
        }
        None => format!("{name} is not a macro, and no dashboard variable replaced it (alert rules have no variables)"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(sql: &str) -> Result<String> {
        let filters = [Filter::equals("service", "o'x")];
        let macros =
            Macros { range: TimeRange::new(-5, 9).unwrap(), step: Step::new(500).unwrap(), ad_hoc_filters: &filters };
        macros.expand(sql).map(|expanded| expanded.sql)
    }

    #[test]
    fn each_macro_expands() {
        for (sql, expected) in [
            ("$__timeFilter(t.ms)", "(t.ms >= (-5) AND t.ms < 9)"),
            ("1-$__timeFrom, $__timeTo()", "1-(-5), 9"),
            ("$__timeGroup(a + $__interval_ms)", "((a + 500) - (a + 500) % 500)"),
            ("$__interval", "INTERVAL '500 milliseconds'"),
            ("$__adHocFilters", "(service = 'o''x')"),
            ("$__conditionalAll(j IN ('a', 'b'), 'a', 'b')", "(j IN ('a', 'b'))"),
            ("$__conditionalAll(j IN ($__all), $__all)", "TRUE"),
            ("$__conditionalAll(j IN (), )", "TRUE"),
        ] {
            assert_eq!(expand(sql).unwrap(), expected);
        }
    }

    #[test]
    fn a_step_reads_the_same_from_the_browser_and_from_an_alert() {
        for step in ["$__interval", "'$__interval'", "$__interval_ms", "500ms", "'500ms'", "500"] {
            assert_eq!(expand(&format!("$__timeGroup(t, {step})")).unwrap(), "(t - t % 500)");
        }
    }

    #[test]
    fn strings_and_comments_are_left_alone() {
        let sql = "SELECT '模型\\', '$__timeTo', \"$__timeTo\" /* $__x */ -- $__y\r\n, ";
        assert_eq!(expand(&format!("{sql}$__timeTo")).unwrap(), format!("{sql}9"));
    }

    #[test]
    fn a_syntax_error_is_placed_in_the_sql_as_written() {
        let macros = Macros { range: TimeRange::ALL, step: Step::MINUTE, ad_hoc_filters: &[] };
        for (sql, place) in [
            ("SELECT 1 ) + $__timeTo", "Line: 1, Column: 10"),
            ("SELECT '模型', $__timeFrom, $__timeGroup(t))", "Line: 1, Column: 42"),
            ("SELECT $__timeGroup(\nt,\n5m)\nFROM t WHERE $__timeFilter(t) )", "Line: 4, Column: 31"),
            ("SELECT $__timeTo, $__timeFilter(a + * b)", "Line: 1, Column: 19"),
        ] {
            let error = macros.expand(sql).unwrap().parse().unwrap_err().to_string();
            assert!(error.ends_with(place), "{sql}: {error}");
        }
    }

    #[test]
    fn misuse_is_explained() {
        for (sql, message) in [
            ("$__timeFilter", "write $__timeFilter(timestamp_ms)"),
            ("$__timeFilter(a", "wrong arguments"),
            ("$__timeGroup(t, 0s)", "out of range"),
            ("$__nope", "unknown macro $__nope"),
            ("j IN ($job)", "no dashboard variable replaced it"),
        ] {
            assert!(expand(sql).unwrap_err().to_string().contains(message), "{sql}");
        }
    }
}
