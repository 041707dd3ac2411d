//! The settings of each serve, or of a serve beside its baseline's, as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_model::unit::described;
use finelog_vllm::diagnosis::SeenSetting;
use finelog_vllm::settings::{ADAPTERS_IN_USE, METRICS, STARTED_AT, Source};
use itertools::Itertools;

use crate::context::Context;
use crate::request::ChartQuery;
use crate::serve_settings::ServeSettings;
use crate::summary::Sides;

const NONE: &str =
    "No settings are known in this range. Collect or import the log with its first lines, or give --setting.";

/// A column's name, its title and its cells.
type Column = (&'static str, String, Vec<Option<String>>);

/// The values that one setting had, from the best source that gave any.
struct Values {
    source: Source,
    all: BTreeSet<String>,
}

pub async fn run(context: &Context, query: &ChartQuery, range: TimeRange) -> Result<Answer> {
    let filters = &query.selection.filters;
    let columns = match &query.baseline {
        Some(baseline) => side_by_side(context, filters, baseline, range).await?,
        None => by_job(context, filters, range).await?,
    };
    let column = |(name, title, cells): Column| {
        (
            described(Field::new(name, DataType::Utf8, true), None, Some(&title)),
            Arc::new(StringArray::from(cells)) as ArrayRef,
        )
    };
    let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().map(column).unzip();
    let table = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    let notices = (table.num_rows() == 0).then(|| Notice::new(Code::NoSamples, NONE)).into_iter().collect();
    let sql =
        format!("-- The labels of {}. A flag wins over the log, and the log over the metrics.", METRICS.join(", "));
    Ok(Answer { notices, sql, ..Answer::new(Body::Table(table)) })
}

async fn by_job(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<Column>> {
    let settings = ServeSettings::read(context, filters, range).await?;
    let rows = values(settings.all().map(|(job, seen)| ((job, seen.setting.name.as_str()), seen)));
    Ok(vec![
        ("job_id", "Serve".into(), rows.keys().map(|(job, _)| Some((*job).to_owned())).collect()),
        ("setting", "Setting".into(), rows.keys().map(|(_, name)| Some((*name).to_owned())).collect()),
        ("value", "Value".into(), rows.values().map(|values| Some(values.all.iter().join(", "))).collect()),
        ("source", "From".into(), rows.values().map(|values| Some(values.source.as_str().to_owned())).collect()),
    ])
}

/// The settings that differ come first.
async fn side_by_side(context: &Context, filters: &[Filter], baseline: &str, range: TimeRange) -> Result<Vec<Column>> {
    let sides = Sides::find(context, filters, Some(baseline), range).await?.all;
    let mut rows = BTreeMap::<String, [Option<String>; 2]>::new();
    for (nth, side) in sides.iter().enumerate() {
        let settings = ServeSettings::read(context, &side.filters, range).await?;
        for (name, values) in values(settings.all().map(|(_, seen)| (seen.setting.name.as_str(), seen))) {
            rows.entry(name.to_owned()).or_default()[nth] = Some(values.all.iter().join(", "));
        }
    }
    let rows = rows.into_iter().sorted_by_key(|(_, [a, b])| (a == b, a.is_none() || b.is_none())).collect_vec();
    let names = ("setting", "Setting".into(), rows.iter().map(|(name, _)| Some(name.clone())).collect());
    let columns = sides
        .iter()
        .enumerate()
        .map(|(nth, side)| (side.role, side.title(), rows.iter().map(|(_, values)| values[nth].clone()).collect()));
    Ok(std::iter::once(names).chain(columns).collect())
}

fn values<'a, K: Ord>(seen: impl Iterator<Item = (K, &'a SeenSetting)>) -> BTreeMap<K, Values> {
    let mut found = BTreeMap::<K, Values>::new();
    for (key, SeenSetting { setting, source, .. }) in
        seen.filter(|(_, seen)| ![STARTED_AT, ADAPTERS_IN_USE].contains(&seen.setting.name.as_str()))
    {
        let values = found.entry(key).or_insert_with(|| Values { source: *source, all: BTreeSet::new() });
        if *source > values.source {
            *values = Values { source: *source, all: BTreeSet::new() };
        }
        if *source == values.source {
            values.all.insert(setting.value.clone());
        }
    }
    found
}
