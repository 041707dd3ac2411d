//! What a SELECT demands of the view that it reads, by its arguments and its WHERE, so that the view can scan less.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Select, TableFactor, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::tokenizer::Location;
use finelog_model::labels::Filter;
use finelog_model::time::{now_ms, parse_time};

use super::tokens::normalized;

/// Every row that passes the WHERE meets these. The WHERE itself stays in place.
#[derive(Debug, Default)]
pub struct Hints {
    pub names: Option<BTreeSet<String>>,
    pub filters: Vec<Filter>,
}

impl Hints {
    /// The hints of a select from one table under its own column names, and the location of that table's name.
    pub fn of(select: &Select) -> Option<(Location, Self)> {
        let [from] = select.from.as_slice() else { return None };
        let TableFactor::Table { name, alias, .. } = &from.relation else { return None };
        if !from.joins.is_empty() || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
            return None;
        }
        let table = name.0.first()?.as_ident()?;
        let qualifier = normalized(alias.as_ref().map_or(table, |alias| &alias.name));
        let (mut hints, mut pending) = (Self::default(), vec![select.selection.as_ref()?]);
        while let Some(condition) = pending.pop() {
            match condition {
                Expr::Nested(inner) => pending.push(inner),
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, &**left]),
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    hints.require(left, std::slice::from_ref(right), &qualifier);
                }
                Expr::InList { expr, list, negated: false } => hints.require(expr, list, &qualifier),
                _ => {}
            }
        }
        Some((table.span.start, hints))
    }

    fn require(&mut self, subject: &Expr, values: &[Expr], qualifier: &str) {
        let Some(values) = values.iter().map(text).collect::<Option<BTreeSet<String>>>() else { return };
        match column(subject, qualifier).as_deref() {
            Some("name") => {
                self.names = Some(self.names.take().map_or_else(|| values.clone(), |names| &names & &values))
            }
            Some("origin_cluster") => self.filters.push(Filter::one_of("cluster", values)),
            Some(key @ ("cluster" | "service" | "job_id" | "replica")) => {
                self.filters.push(Filter::one_of(key, values))
            }
            _ => self.filters.extend(resource_key(subject, qualifier).map(|key| Filter::one_of(&key, values))),
        }
    }
}

fn text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        },
        _ => None,
    }
}

fn column(expr: &Expr, qualifier: &str) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(normalized(name)),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [table, name] if normalized(table) == qualifier => Some(normalized(name)),
            _ => None,
        },
        _ => None,
    }
}

/// The key in `json_get(resource_attributes_json, key)`, where that is the label of the same name.
fn resource_key(expr: &Expr, qualifier: &str) -> Option<String> {
    let Expr::Function(function) = expr else { return None };
    let FunctionArguments::List(arguments) = &function.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(json)), FunctionArg::Unnamed(FunctionArgExpr::Expr(key))] =
        arguments.args.as_slice()
    else {
        return None;
    };
    let reads_resource = function.name.to_string().eq_ignore_ascii_case("json_get")
        && column(json, qualifier)? == "resource_attributes_json";
    text(key).filter(|key| reads_resource && !["cluster", "service", "replica"].contains(&key.as_str()))
}

/// The value of a view's argument: integer arithmetic, or a time as text.
pub fn argument(argument: &FunctionArg) -> Option<i64> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => constant(expr),
        _ => None,
    }
}

fn constant(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Nested(inner) => constant(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => constant(expr)?.checked_neg(),
        Expr::BinaryOp { left, op, right } => {
            let (left, right) = (constant(left)?, constant(right)?);
            match op {
                BinaryOperator::Plus => left.checked_add(right),
                BinaryOperator::Minus => left.checked_sub(right),
                BinaryOperator::Multiply => left.checked_mul(right),
                BinaryOperator::Divide => left.checked_div(right),
                BinaryOperator::Modulo => left.checked_rem(right),
                _ => None,
            }
        }
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => digits.parse().ok(),
            _ => parse_time(&text(expr)?, now_ms()).ok(),
        },
        _ => None,
    }
}
