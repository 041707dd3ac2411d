//! What a table is: its kind, its columns, and the columns by which files can be left unread.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;

use crate::schema::{LOG_TABLE, LOG_TIME, REQUIRED_COLUMNS, TELEMETRY_TIME, telemetry_schema};

/// Finelog's names for a column of epoch milliseconds: in telemetry, and in the log.
const TIME_COLUMNS: [&str; 2] = [TELEMETRY_TIME, LOG_TIME];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableKind {
    /// Metrics and events. Label filters apply to it, and series can be read from it.
    Telemetry,
    /// The output of tasks.
    Log,
    Other,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Descriptor {
    pub kind: TableKind,
    /// Every column that any file has. In a file that lacks one, it reads as NULL.
    pub schema: SchemaRef,
    /// The column that the `times` of the table's segments are of. Without one, no segment is pruned by time.
    pub time_column: Option<String>,
}

impl Descriptor {
    /// Describes the table `name` by the schemas of its files. Unless it `is_telemetry` for certain, they tell its kind.
    pub(crate) fn new<'a>(name: &str, is_telemetry: bool, files: impl Iterator<Item = &'a SchemaRef>) -> Self {
        // Files with the same columns share one schema. The order of the columns must not depend on the files' names.
        let distinct = files.dedup_by(|a, b| Arc::ptr_eq(a, b)).unique_by(|schema| Arc::as_ptr(schema));
        let files = distinct.sorted_by_key(|schema| (Reverse(schema.fields().len()), schema.fields())).collect_vec();
        let has_telemetry = |schema: &&SchemaRef| REQUIRED_COLUMNS.iter().all(|name| schema.index_of(name).is_ok());
        if is_telemetry || (!files.is_empty() && files.iter().all(has_telemetry)) {
            let schema = union(&telemetry_schema(), &files);
            return Self { kind: TableKind::Telemetry, schema, time_column: Some(TELEMETRY_TIME.to_owned()) };
        }
        let time_column = files.iter().filter_map(|schema| time_column(schema)).all_equal_value().ok();
        Self {
            kind: if name == LOG_TABLE { TableKind::Log } else { TableKind::Other },
            schema: union(&Schema::empty(), &files),
            time_column: time_column.map(String::from),
        }
    }

    /// The text columns that Finelog's sort order keeps together, so that their statistics rule out most pages.
    pub fn pruning_columns(&self) -> &'static [&'static str] {
        match self.kind {
            TableKind::Telemetry => &["name", "job_id", "node_name"],
            TableKind::Log => &["key"],
            TableKind::Other => &[],
        }
    }
}

/// The column that holds the time of a file's rows: one of Finelog's names, or else its first timestamp.
pub(crate) fn time_column(schema: &Schema) -> Option<&str> {
    let is_timestamp = |field: &&Field| matches!(field.data_type(), DataType::Timestamp(..));
    let mut named = TIME_COLUMNS.iter().filter_map(|name| schema.field_with_name(name).ok());
    let named = named.find(|field| is_timestamp(field) || field.data_type() == &DataType::Int64);
    named.or_else(|| schema.fields().iter().map(Arc::as_ref).find(is_timestamp)).map(|field| field.name().as_str())
}

/// The columns of `standard` with their own types, and then the other columns of `files`.
fn union(standard: &Schema, files: &[&SchemaRef]) -> SchemaRef {
    let mut columns = standard.fields().iter().map(|field| (field.name(), field.data_type().clone())).collect_vec();
    for field in files.iter().flat_map(|schema| schema.fields()) {
        match columns.iter().position(|(name, _)| *name == field.name()) {
            Some(position) if position < standard.fields().len() => {}
            Some(position) => columns[position].1 = common_type(&columns[position].1, field.data_type()),
            None => columns.push((field.name(), field.data_type().clone())),
        }
    }
    Arc::new(Schema::new(columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect_vec()))
}

/// A type that holds the values of both. Where there is none, as for a list and a number, the scan fails to convert them.
fn common_type(a: &DataType, b: &DataType) -> DataType {
    match (a, b) {
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (DataType::Struct(a), DataType::Struct(b)) => {
            let members = [a, b].map(|fields| Arc::new(Schema::new(fields.clone())));
            DataType::Struct(union(&Schema::empty(), &members.each_ref()).fields().clone())
        }
        (DataType::List(a), DataType::List(b)) => {
            DataType::List(Arc::new(Field::new(a.name(), common_type(a.data_type(), b.data_type()), true)))
        }
        _ if a == b || a.is_nested() || b.is_nested() => a.clone(),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => DataType::UInt64,
        _ if a.is_integer() && b.is_integer() => DataType::Int64,
        _ if a.is_numeric() && b.is_numeric() => DataType::Float64,
        (DataType::Timestamp(a, zone), DataType::Timestamp(b, _)) => {
            DataType::Timestamp(TimeUnit::max(*a, *b), zone.clone())
        }
        _ => DataType::Utf8,
    }
}

#[cfg(test)]
mod tests {
    use DataType::{Float64, Int32, Int64, Null, Timestamp, Utf8};

    use super::*;

    fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect_vec()))
    }

    #[test]
    fn the_schema_is_the_union_of_the_files_in_any_order() {
        let files = [
            schema(&[("epoch_ms", Int64), ("level", Int32), ("note", Null), ("old", Int64)]),
            schema(&[("epoch_ms", Int64), ("level", Int64), ("note", Utf8), ("cluster", Utf8), ("share", Int64)]),
            schema(&[("share", Float64), ("old", Utf8)]),
        ];
        let expected = schema(&[
            ("epoch_ms", Int64),
            ("level", Int64),
            ("note", Utf8),
            ("cluster", Utf8),
            ("share", Float64),
            ("old", Utf8),
        ]);
        for order in files.iter().permutations(3) {
            let Descriptor { kind, schema, time_column } = Descriptor::new("log", false, order.into_iter());
            assert_eq!((kind, &schema, time_column.as_deref()), (TableKind::Log, &expected, Some("epoch_ms")));
        }
    }

    #[test]
    fn a_struct_has_the_members_of_all_files() {
        let members = |columns: &[(&str, DataType)]| DataType::Struct(schema(columns).fields().clone());
        let found = common_type(&members(&[("a", Int32)]), &members(&[("b", Utf8), ("a", Int64)]));
        assert_eq!(found, members(&[("a", Int64), ("b", Utf8)]));
    }

    #[test]
    fn a_table_has_a_time_column_only_if_its_files_agree_on_it() {
        let time = Timestamp(TimeUnit::Microsecond, None);
        let events = schema(&[("id", Int64), ("ts", time.clone()), ("ended", time.clone())]);
        let column = |files: &[SchemaRef]| Descriptor::new("events", false, files.iter()).time_column;
        assert_eq!(column(&[Arc::clone(&events), schema(&[("id", Int64)])]).as_deref(), Some("ts"));
        assert_eq!(column(&[events, schema(&[("ended", time)])]), None);
    }
}
