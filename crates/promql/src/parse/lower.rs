//! Turns the library's syntax tree of an outline, and the parts that were taken out of it, into a plan.

use std::time::UNIX_EPOCH;

use finelog_model::error::{Error, Result};
use finelog_model::time::MAX_TIME_MS;
use itertools::Itertools;
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{
    AtModifier, BinModifier, BinaryExpr, Expr, LabelModifier, Offset, VectorMatchCardinality, VectorSelector,
};

use super::matchers::Matcher;
use super::outline::Parts;
use super::patterns::Patterns;
use super::{Duration, Position, experimental};
use crate::eval::{Arithmetic, OverTime, Pointwise};
use crate::functions::{self, FOR_NATIVE_HISTOGRAMS, Function};
use crate::labels::{Labels, NAME};
use crate::plan::{
    Aggregation, At, Grouping, Many, Operator, Plan, Range, RangeSource, Relabelling, Scalar, Selector, SetOperator,
    Shift, Statistic, Vector,
};

/// The most operators between the root and a leaf. Each operator of `a + b + c` counts.
const MAX_DEPTH: usize = 256;

pub fn plan(tree: &Expr, parts: Parts, patterns: &mut Patterns) -> Result<Plan> {
    Lowering { parts, patterns, selectors: 0, depth: 0, named_labels: Labels::default() }.any(tree)
}

struct Lowering<'a> {
    parts: Parts,
    patterns: &'a mut Patterns,
    selectors: usize,
    depth: usize,
    /// The labels to which the latest selector gave one value.
    named_labels: Labels,
}

impl Lowering<'_> {
    fn any(&mut self, tree: &Expr) -> Result<Plan> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::limit(format!("the query is too deep: operators may nest {MAX_DEPTH} levels")));
        }
        let plan = match tree {
            Expr::NumberLiteral(number) => Ok(Plan::Scalar(Scalar::Number(number.val))),
            Expr::StringLiteral(text) => Ok(Plan::Text(text.val.clone())),
            Expr::Paren(inner) => self.any(&inner.expr),
            Expr::VectorSelector(selector) => self.selector(selector).map(Vector::Latest).map(Plan::Vector),
            Expr::MatrixSelector(_) | Expr::Subquery(_) => self.range(tree).map(Plan::Range),
            Expr::Unary(unary) => self.negated(&unary.expr),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Call(call) => self.call(call.func.name, &call.args.args.iter().map(|own| &**own).collect_vec(), None),
            Expr::Aggregate(call) => {
                let arguments = call.param.iter().chain([&call.expr]).map(|own| &**own).collect_vec();
                self.call(&call.op.to_string(), &arguments, call.modifier.as_ref())
            }
            Expr::Extension(_) => Err(Error::internal("the parser gave an extension")),
        };
        self.depth -= 1;
        plan
    }

    fn vector(&mut self, tree: &Expr) -> Result<Box<Vector>> {
        match self.any(tree)? {
            Plan::Vector(vector) => Ok(vector.into()),
            _ => Err(mistyped("an instant vector", tree)),
        }
    }

    fn scalar(&mut self, tree: &Expr) -> Result<Scalar> {
        match self.any(tree)? {
            Plan::Scalar(scalar) => Ok(scalar),
            _ => Err(mistyped("a scalar", tree)),
        }
    }

    fn text(&mut self, tree: &Expr) -> Result<String> {
        match self.any(tree)? {
            Plan::Text(text) => Ok(text),
            _ => Err(mistyped("a string", tree)),
        }
    }

    fn label_name(&mut self, tree: &Expr) -> Result<String> {
        Some(self.text(tree)?).filter(|name| !name.is_empty()).ok_or_else(|| Error::invalid("invalid label name \"\""))
    }

    fn range(&mut self, tree: &Expr) -> Result<Range> {
        let (width, source) = match bare(tree) {
            Expr::MatrixSelector(matrix) => (matrix.range, RangeSource::Samples(self.selector(&matrix.vs)?)),
            Expr::Subquery(subquery) => {
                let step = subquery.step.map(|step| self.duration(step)).transpose()?;
                let shift = self.shift(subquery.at.as_ref(), subquery.offset.as_ref())?;
                (subquery.range, RangeSource::Subquery { input: self.vector(&subquery.expr)?, step, shift })
            }
            _ => return Err(mistyped("a range vector", tree)),
        };
        Ok(Range { width: self.duration(width)?, source })
    }

    fn duration(&self, stand_in: std::time::Duration) -> Result<Duration> {
        let nth = (stand_in.as_millis() as usize).checked_sub(1);
        let duration = nth.and_then(|nth| self.parts.durations.get(nth)).cloned();
        duration.ok_or_else(|| Error::invalid("parse error: a duration is out of place"))
    }

    fn shift(&self, at: Option<&AtModifier>, offset: Option<&Offset>) -> Result<Shift> {
        let at = at.map(|at| match at {
            AtModifier::Start => Ok(At::Start),
            AtModifier::End => Ok(At::End),
            AtModifier::At(time) => {
                let (sign, since) =
                    time.duration_since(UNIX_EPOCH).map_or_else(|early| (-1, early.duration()), |late| (1, late));
                let ms = i64::try_from(since.as_millis()).ok().filter(|ms| *ms <= MAX_TIME_MS);
                ms.map(|ms| At::Time(sign * ms))
                    .ok_or_else(|| Error::invalid("the time after @ is out of range: give seconds"))
            }
        });
        let offset = offset.map(|(Offset::Pos(stand_in) | Offset::Neg(stand_in))| self.duration(*stand_in));
        Ok(Shift { at: at.transpose()?, offset: offset.transpose()? })
    }

    fn selector(&mut self, selector: &VectorSelector) -> Result<Selector> {
        let part = selector.matchers.matchers.first().and_then(|stand_in| stand_in.value.parse::<usize>().ok());
        let mut matchers =
            part.and_then(|nth| self.parts.matchers.get_mut(nth)).map(std::mem::take).unwrap_or_default();
        if let Some(name) = &selector.name {
            if matchers.iter().any(|matcher| matcher.filter.key == NAME) {
                return Err(Error::invalid(format!("parse error: the metric name {name} must not be set twice")));
            }
            matchers.push(Matcher::of_name(name));
        }
        if matchers.iter().all(|matcher| matcher.filter.matches("")) {
            return Err(Error::invalid("parse error: vector selector must contain at least one non-empty matcher"));
        }
        self.named_labels = named_labels(&matchers);
        self.selectors += 1;
        Ok(Selector {
            id: self.selectors,
            filters: matchers.into_iter().map(|matcher| matcher.filter).collect(),
            shift: self.shift(selector.at.as_ref(), selector.offset.as_ref())?,
        })
    }

    fn negated(&mut self, tree: &Expr) -> Result<Plan> {
        Ok(match tree.value_type() {
            ValueType::Scalar => Plan::Scalar(Scalar::Negated(self.scalar(tree)?.into())),
            _ => Plan::Vector(pointwise(Pointwise::Math(|value| -value), self.vector(tree)?)),
        })
    }

    fn binary(&mut self, binary: &BinaryExpr) -> Result<Plan> {
        let BinModifier { card, matching, return_bool, fill_values } = binary.modifier.clone().unwrap_or_default();
        if fill_values != Default::default() {
            return Err(experimental("`fill`"));
        }
        let on = grouping(matching.as_ref(), false);
        let sign = binary.op.to_string();
        let sets = [("and", SetOperator::And), ("or", SetOperator::Or), ("unless", SetOperator::Unless)];
        if let Some((_, operator)) = sets.into_iter().find(|(name, _)| *name == sign) {
            let (left, right) = (self.vector(&binary.lhs)?, self.vector(&binary.rhs)?);
            return Ok(Plan::Vector(Vector::Set { operator, on, left, right }));
        }
        let arithmetic = Arithmetic::written(&sign).ok_or_else(|| experimental(format_args!("`{sign}`")))?;
        let operator = Operator { arithmetic, is_filter: binary.op.is_comparison_operator() && !return_bool };
        let with_scalar = |vector: Vector, scalar, is_scalar_first| {
            Plan::Vector(Vector::WithScalar { operator, vector: vector.into(), scalar, is_scalar_first })
        };
        Ok(match (self.any(&binary.lhs)?, self.any(&binary.rhs)?) {
            (Plan::Scalar(left), Plan::Scalar(right)) => {
                Plan::Scalar(Scalar::Binary(arithmetic, left.into(), right.into()))
            }
            (Plan::Scalar(scalar), Plan::Vector(vector)) => with_scalar(vector, scalar, true),
            (Plan::Vector(vector), Plan::Scalar(scalar)) => with_scalar(vector, scalar, false),
            (Plan::Vector(left), Plan::Vector(right)) => {
                let many = match card {
                    VectorMatchCardinality::ManyToOne(taken) => Many::Left(taken.labels),
                    VectorMatchCardinality::OneToMany(taken) => Many::Right(taken.labels),
                    VectorMatchCardinality::OneToOne | VectorMatchCardinality::ManyToMany => Many::Neither,
                };
                Plan::Vector(Vector::Matched { operator, on, many, left: left.into(), right: right.into() })
            }
            _ => return Err(Error::invalid(format!("parse error: `{sign}` needs scalars or instant vectors"))),
        })
    }

    /// A function or an aggregation. Its arguments are lowered in the order of the text, which is that of their calls.
    fn call(&mut self, name: &str, arguments: &[&Expr], by: Option<&LabelModifier>) -> Result<Plan> {
        let function = functions::find(name).ok_or_else(|| match FOR_NATIVE_HISTOGRAMS.contains(&name) {
            true => Error::invalid(format!(
                "{name} reads native histograms, which Finelog cannot store: use the _bucket, _sum and _count series"
            )),
            false => experimental(name),
        })?;
        let call = self.parts.calls.get_mut(name).and_then(|calls| calls.pop_front()).unwrap_or_default();
        let at = |nth: usize| call.positions.get(nth).copied().unwrap_or(Position::START);
        let aggregate = |aggregation, input| Vector::Aggregate { aggregation, grouping: grouping(by, true), input };
        Ok(Plan::Vector(match (function, arguments) {
            (Function::Pi, []) => return Ok(Plan::Scalar(Scalar::Number(std::f64::consts::PI))),
            (Function::Time, []) => return Ok(Plan::Scalar(Scalar::Time)),
            (Function::Scalar, [input]) => return Ok(Plan::Scalar(Scalar::OnlyValue(self.vector(input)?))),
            (Function::Vector, [input]) => Vector::OfScalar(self.scalar(input)?),
            (Function::Calendar(part), []) => pointwise(Pointwise::Math(part), Vector::OfScalar(Scalar::Time).into()),
            (Function::Calendar(part), [input]) => pointwise(Pointwise::Math(part), self.vector(input)?),
            (Function::Pointwise(function), [input, parameters @ ..]) => Vector::Pointwise {
                function,
                input: self.vector(input)?,
                parameters: parameters.iter().map(|own| self.scalar(own)).try_collect()?,
            },
            (Function::Timestamp, [input]) => match bare(input) {
                Expr::VectorSelector(selector) if !call.has_plus => Vector::SampleTime(self.selector(selector)?),
                _ => Vector::Pointwise {
                    function: Pointwise::Replace,
                    input: self.vector(input)?,
                    parameters: vec![Scalar::Time],
                },
            },
            (Function::OverTime(function @ OverTime::Quantile), [quantile, input]) => {
                let parameter = Some(self.scalar(quantile)?);
                Vector::OverTime { function, parameter, input: self.range(input)?, position: at(1) }
            }
            (Function::OverTime(function), [input, parameter @ ..]) => Vector::OverTime {
                function,
                input: self.range(input)?,
                parameter: parameter.first().map(|own| self.scalar(own)).transpose()?,
                position: at(1),
            },
            (Function::Absent, [input]) if call.has_plus => {
                Vector::Absent { input: self.vector(input)?, labels: Labels::default() }
            }
            (Function::Absent, [input]) => Vector::Absent { input: self.vector(input)?, labels: self.labels_of(input) },
            (Function::AbsentOverTime, [range]) => {
                let (function, input) = (OverTime::Last, self.range(range)?);
                let input = Vector::OverTime { function, input, parameter: None, position: at(1) }.into();
                Vector::Absent { input, labels: self.labels_of(range) }
            }
            (Function::Sort { is_descending }, [input]) => {
                Vector::Sorted { is_descending, input: self.vector(input)?, position: at(0) }
            }
            (Function::HistogramQuantile, [quantile, input]) => {
                let statistic = Statistic::Quantile(self.scalar(quantile)?, at(1));
                Vector::Histogram { statistic, input: self.vector(input)?, position: at(2) }
            }
            (Function::HistogramFraction, [lower, upper, input]) => {
                let statistic = Statistic::Fraction(self.scalar(lower)?, self.scalar(upper)?);
                Vector::Histogram { statistic, input: self.vector(input)?, position: at(3) }
            }
            (Function::LabelReplace, [input, target, replacement, key, pattern]) => {
                let (replacement, key, pattern) = (self.text(replacement)?, self.text(key)?, self.text(pattern)?);
                let pattern = self.patterns.compile(&pattern).map_err(|error| error.within(at(5)))?;
                let source = Relabelling::Replace { key, pattern, replacement };
                Vector::Relabel { target: self.label_name(target)?, source, input: self.vector(input)? }
            }
            (Function::LabelJoin, [input, target, separator, keys @ ..]) => {
                let keys = keys.iter().map(|key| self.label_name(key)).try_collect()?;
                let source = Relabelling::Join { keys, separator: self.text(separator)? };
                Vector::Relabel { target: self.label_name(target)?, source, input: self.vector(input)? }
            }
            (Function::Fold(fold), [input]) => aggregate(Aggregation::Fold(fold), self.vector(input)?),
            (Function::Quantile, [quantile, input]) => {
                aggregate(Aggregation::Quantile(self.scalar(quantile)?, at(1)), self.vector(input)?)
            }
            (Function::Top, [count, input]) => aggregate(Aggregation::Top(self.scalar(count)?), self.vector(input)?),
            (Function::Bottom, [count, input]) => {
                aggregate(Aggregation::Bottom(self.scalar(count)?), self.vector(input)?)
            }
            (Function::CountValues, [key, input]) => {
                aggregate(Aggregation::CountValues(self.label_name(key)?), self.vector(input)?)
            }
            _ => return Err(at(0).error(format_args!("{name} has the wrong number of arguments"))),
        }))
    }

    /// The labels that `absent` gives for `input`, which has just been lowered.
    fn labels_of(&self, input: &Expr) -> Labels {
        match bare(input) {
            Expr::VectorSelector(_) | Expr::MatrixSelector(_) => self.named_labels.clone(),
            _ => Labels::default(),
        }
    }
}

/// A label has the value of its first `=`, unless a later matcher tests it again.
fn named_labels(matchers: &[Matcher]) -> Labels {
    let (mut labels, mut named) = (Labels::default(), std::collections::HashSet::new());
    for Matcher { filter, equals } in matchers.iter().filter(|matcher| matcher.filter.key != NAME) {
        labels.set(&filter.key, equals.as_deref().filter(|_| named.insert(&filter.key)).unwrap_or(""));
    }
    labels
}

fn pointwise(function: Pointwise, input: Box<Vector>) -> Vector {
    Vector::Pointwise { function, input, parameters: Vec::new() }
}

/// Without a list, `is_only` says whether no label counts or all do.
fn grouping(list: Option<&LabelModifier>, is_only: bool) -> Grouping {
    Grouping {
        keys: list.map(|list| list.labels().labels.clone()).unwrap_or_default(),
        is_only: list.map_or(is_only, LabelModifier::is_include),
    }
}

fn bare(mut tree: &Expr) -> &Expr {
    while let Expr::Paren(inner) = tree {
        tree = &inner.expr;
    }
    tree
}

fn mistyped(wanted: &str, found: &Expr) -> Error {
    Error::invalid(format!("parse error: expected {wanted}, got a {}", found.value_type()))
}
