//! A plan's answer as bare numbers, whether SQL or a fold computed it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use finelog_model::error::{Error, Result};
use finelog_model::notice::{Code, Notice};
use finelog_model::unit::Bounds;
use itertools::Itertools;

use crate::plan::{Operation, Plan, Statistic};

/// Ascending times and their values. An instant's time is the start of the range.
pub type Points = Vec<(i64, f64)>;

pub const POINT_BYTES: usize = size_of::<(i64, f64)>();

/// One line of an answer, before it has a legend and a unit.
#[derive(Debug)]
pub struct BareLine {
    /// A value for each of the plan's label keys.
    pub labels: Vec<String>,
    pub points: Points,
}

#[derive(Debug, Default)]
pub struct BareLines {
    pub lines: Vec<BareLine>,
    pub caveats: Caveats,
    /// For an instant quantile from buckets, the bounds of each line, by its labels.
    pub bounds: BTreeMap<Vec<String>, Bounds>,
}

/// The buckets that an estimate was read from, where they make it doubtful.
#[derive(Debug, Default)]
pub struct Caveats {
    /// The groups that each kind of doubt is about.
    groups: BTreeMap<Code, BTreeSet<Vec<String>>>,
    first_bucket: Option<f64>,
    beyond: Option<f64>,
    around_threshold: Option<(f64, f64)>,
}

impl Caveats {
    /// Records that `group` merges producers whose bounds differ.
    pub fn mixed_bounds(&mut self, group: &[String]) {
        self.note(Code::MixedBounds, group);
    }

    fn note(&mut self, code: Code, group: &[String]) {
        let groups = self.groups.entry(code).or_default();
        if !groups.contains(group) {
            groups.insert(group.to_vec());
        }
    }

    /// Records that a point of `group` was read from the bucket above `lower`, up to `upper`.
    pub fn read_from(&mut self, statistic: &Statistic, group: &[String], lower: Option<f64>, upper: f64) {
        match (statistic, lower) {
            (Statistic::Quantiles { .. }, Some(lower)) if upper.is_infinite() => {
                self.beyond = Some(lower.min(self.beyond.unwrap_or(lower)));
                self.note(Code::QuantileBeyondBuckets, group);
            }
            (Statistic::Quantiles { .. }, None) => {
                self.first_bucket = Some(upper.max(self.first_bucket.unwrap_or(upper)));
                self.note(Code::QuantileInFirstBucket, group);
            }
            (Statistic::ShareBelow(threshold), _) if *threshold != upper => {
                let (lower, (low, high)) =
                    (lower.unwrap_or(0.0), self.around_threshold.unwrap_or((f64::MAX, f64::MIN)));
                self.around_threshold = Some((low.min(lower), high.max(upper)));
                self.note(Code::InterpolatedShare, group);
            }
            _ => {}
        }
    }

    pub fn notices(&self, metric: &str) -> Vec<Notice> {
        let text = |code| {
            match code {
            Code::QuantileInFirstBucket => self.first_bucket.map(|upper| {
                format!("A quantile of {metric} lies in the first bucket. It is at most {}, and may be far below the estimate.", bound_label(upper))
            }),
            Code::QuantileBeyondBuckets => {
                self.beyond.map(|lower| format!("A quantile of {metric} lies in the +Inf bucket. It is more than the {lower} that is shown."))
            }
            Code::InterpolatedShare => self.around_threshold.map(|(lower, upper)| {
                format!("The threshold is not a bucket bound of {metric}, so the share is an estimate. The nearest bounds are {lower} and {}.", bound_label(upper))
            }),
            _ => Some(format!("Producers of {metric} have different bucket bounds, and are merged on those they share.")),
        }
        };
        let name = |group: &Vec<String>| group.iter().filter(|value| !value.is_empty()).join(" ");
        self.groups
            .iter()
            .filter_map(|(code, groups)| Some(Notice::new(*code, text(*code)?).naming(groups.iter().map(name))))
            .collect()
    }
}

pub fn bound_label(le: f64) -> String {
    if le == f64::INFINITY { "+Inf".into() } else { le.to_string() }
}

/// The values of the labels `quantile` and, with `bounds`, `bound`, for each line of these quantiles.
pub fn quantile_labels(quantiles: &[f64], bounds: bool) -> Vec<Vec<String>> {
    if !bounds {
        return quantiles.iter().map(|quantile| vec![quantile.to_string()]).collect();
    }
    let sides = quantiles.iter().cartesian_product(["", "lower", "upper"]);
    sides.map(|(quantile, side)| vec![quantile.to_string(), side.to_owned()]).collect()
}

/// The name of a label's column, which must not be that of the time or the value.
pub fn column_name(key: &str) -> String {
    if ["time", "value"].contains(&key) { format!("{key}_label") } else { key.to_owned() }
}

impl BareLines {
    /// The number of points in all lines.
    pub fn points(&self) -> usize {
        self.lines.iter().map(|line| line.points.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.points() * POINT_BYTES
    }

    /// Orders lines by group, and then by quantile or bound as a number.
    pub fn sort(&mut self, plan: &Plan) {
        let groups = plan.group_by.len();
        let number = |line: &BareLine| line.labels.get(groups).and_then(|label| label.parse::<f64>().ok());
        self.lines.retain(|line| !line.points.is_empty());
        self.lines.sort_by(|a, b| {
            let by_group = a.labels.iter().take(groups).cmp(b.labels.iter().take(groups));
            by_group
                .then_with(|| number(a).partial_cmp(&number(b)).unwrap_or(Ordering::Equal))
                .then_with(|| a.labels.cmp(&b.labels))
        });
    }

    /// Reads the result of the plan's SQL: time, labels, value, and then the caveats' columns.
    pub fn read(plan: &Plan, batch: &RecordBatch) -> Result<Self> {
        let mut columns = batch.columns().iter();
        let mut next = |data_type: &DataType| -> Result<ArrayRef> {
            Ok(cast(columns.next().ok_or_else(|| Error::internal("a metric's result lacks a column"))?, data_type)?)
        };
        let times = plan.step.map(|_| next(&DataType::Int64)).transpose()?;
        let labels: Vec<ArrayRef> = plan.label_keys().map(|_| next(&DataType::Utf8)).try_collect()?;
        let values = next(&DataType::Float64)?;
        let mut lines: BTreeMap<Vec<&str>, Points> = BTreeMap::new();
        for (row, value) in values.as_primitive::<Float64Type>().iter().enumerate() {
            let time = times.as_ref().map_or(plan.range.from(), |times| times.as_primitive::<Int64Type>().value(row));
            let labels = labels.iter().map(|column| column.as_string::<i32>().value(row)).collect();
            lines.entry(labels).or_default().extend(value.map(|value| (time, value)));
        }
        let (mut caveats, mut bounds) = (Caveats::default(), BTreeMap::new());
        if let Operation::Snapshots(statistic) = &plan.operation
            && *statistic != Statistic::Mean
        {
            let (is_mixed, lower, upper) =
                (next(&DataType::Boolean)?, next(&DataType::Float64)?, next(&DataType::Float64)?);
            let buckets = lower.as_primitive::<Float64Type>().iter().zip(upper.as_primitive::<Float64Type>().values());
            for (row, (lower, upper)) in buckets.enumerate() {
                let group = labels
                    .iter()
                    .take(plan.group_by.len())
                    .map(|column| column.as_string::<i32>().value(row).to_owned());
                let group = group.collect_vec();
                caveats.read_from(statistic, &group, lower, *upper);
                if plan.is_one_quantile() {
                    let own = labels.iter().map(|column| column.as_string::<i32>().value(row).to_owned());
                    bounds.insert(own.collect(), Bounds::of_bucket(lower, *upper));
                }
                if is_mixed.as_boolean().value(row) {
                    caveats.mixed_bounds(&group);
                }
            }
        }
        let line = |(labels, points): (Vec<&str>, Points)| {
            let mut labels: Vec<String> = labels.into_iter().map(String::from).collect();
            // SQL writes very small and very large numbers in another way.
            if let (Some(Statistic::Heatmap), Some(le)) = (plan.statistic(), labels.last_mut()) {
                *le = le.parse().map_or_else(|_| le.clone(), bound_label);
            }
            BareLine { labels, points }
        };
        Ok(Self { lines: lines.into_iter().map(line).collect(), caveats, bounds })
    }

    /// The table that the plan's SQL gives.
    pub fn table(&self, plan: &Plan) -> Result<RecordBatch> {
        let rows = || self.lines.iter().flat_map(|line| line.points.iter().map(move |point| (line, point)));
        let mut columns: Vec<(String, ArrayRef)> = Vec::new();
        if plan.step.is_some() {
            columns.push(("time".into(), Arc::new(Int64Array::from_iter_values(rows().map(|(_, point)| point.0)))));
        }
        for (index, key) in plan.label_keys().enumerate() {
            columns.push((
                column_name(key),
                Arc::new(rows().map(|(line, _)| line.labels.get(index)).collect::<StringArray>()),
            ));
        }
        columns.push(("value".into(), Arc::new(Float64Array::from_iter_values(rows().map(|(_, point)| point.1)))));
        Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
    }
}
