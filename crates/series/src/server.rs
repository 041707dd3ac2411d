//! Fetches runs from a Finelog server, in slices of time that fit within its limits.
//!
//! The server only groups samples by series. They are differenced here, after the slices have been
//! joined, so no answer depends on where a slice ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::decode::Block;
use super::interner::{Interner, hash_text};
use super::selection::Content;
use super::steps::Collector;
use super::{Delivery, MAX_MAGNITUDE, Run, RunBuilder, Selection, Series};
use crate::error::{ErrorKind, Result};
use crate::quote::{double, identifier, integer, one_of};
use crate::store::{Server, Table};
use crate::time::TimeRange;

const IDENTITY: &str = "name, \"cluster\", service, kind, resource_attributes_json, attributes_json";

/// A quarter of the server's limits: after such a reply, a slice twice as wide should fit.
const EASY_TIME: Duration = Duration::from_millis(2500);
const EASY_BYTES: usize = 16 << 20;

/// If even this is refused, size is not the trouble.
const NARROWEST_MS: i64 = 1000;

/// A range wider than this may be mostly empty, as that of `lifetime` is.
const WIDE_MS: i64 = 2 * 86_400_000;

/// Passes the selected runs in `range` to `take`, a slice at a time.
pub async fn fetch(
    server: &Server,
    table: &Table,
    range: TimeRange,
    selection: &Selection,
    interner: &Interner,
    mut take: impl FnMut(&Block) -> Result<()> + Send,
) -> Result<()> {
    let (mut from, mut to, mut width) = (range.from(), range.to(), range.width());
    let mut may_be_sparse = width > WIDE_MS;
    while from < to {
        let (slice, started) = (TimeRange::new(from, to.min(from + width))?, Instant::now());
        match server.query(&sql(&table.name, slice, selection), None, &table.usage).await {
            Ok(reply) => {
                let is_easy = started.elapsed() < EASY_TIME && reply.bytes < EASY_BYTES;
                for batch in &reply.batches {
                    take(&unpack(batch, selection, interner).ok_or_else(|| server.garbled("its columns are wrong"))?)?;
                }
                (from, width) = (slice.to(), slice.width() * if is_easy { 2 } else { 1 });
            }
            Err(error) if error.kind() == ErrorKind::TooLarge && slice.width() > NARROWEST_MS => {
                // A refusal for time costs ten seconds, so it is not worth risking at half the width.
                let divisor = if started.elapsed() < EASY_TIME { 2 } else { 4 };
                if std::mem::take(&mut may_be_sparse)
                    && let Ok(Some((first, last))) = server.times(&table.name, &table.usage).await
                {
                    (from, to) = (from.max(first), to.min(last.saturating_add(1)));
                }
                width = (slice.width().min(to.saturating_sub(from)) / divisor).max(1);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn sql(table: &str, slice: TimeRange, selection: &Selection) -> String {
    let mut conditions =
        vec![format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(slice.from()), integer(slice.to()))];
    conditions.push(match selection.content {
        Content::Steps => "kind = 'event'".into(),
        _ => format!("kind <> 'event' AND abs(value) < {}", double(MAX_MAGNITUDE)),
    });
    conditions.extend(selection.names.as_ref().map(|names| one_of("name", &names.stored)));
    let job = "COALESCE(json_get(resource_attributes_json, 'job_id'), json_get(attributes_json, 'job_id'), '')";
    conditions.extend(selection.jobs.as_ref().map(|jobs| one_of(job, jobs.iter())));
    // Separate arrays of times and values would rely on the server's keeping them in one order.
    let columns = match selection.content {
        Content::Samples => {
            "array_agg(struct(timestamp_ms, value)) FILTER (WHERE kind NOT IN ('counter', 'histogram')) AS snapshots,
  array_agg(struct(timestamp_ms, value, arrow_cast(batch_id, 'Utf8'), record_index, seq))
    FILTER (WHERE kind IN ('counter', 'histogram')) AS occurrences"
        }
        Content::Span => "MIN(timestamp_ms) AS first_ms, MAX(timestamp_ms) AS last_ms",
        Content::Steps => "array_agg(struct(timestamp_ms, arrow_cast(body_json, 'Utf8'))) AS steps",
    };
    format!(
        "SELECT {IDENTITY},\n  {columns}\nFROM {}\nWHERE {}\nGROUP BY {IDENTITY}",
        identifier(table),
        conditions.join("\n  AND ")
    )
}

/// Reads a result of [`sql`]. `None` if it is not one.
fn unpack(batch: &RecordBatch, selection: &Selection, interner: &Interner) -> Option<Block> {
    let (identity, contents) = batch.columns().split_first_chunk::<6>()?;
    let identity: Vec<StringArray> = identity.iter().map(texts).collect::<Option<_>>()?;
    let identity: [StringArray; 6] = identity.try_into().ok()?;
    let identity = |row| identity.each_ref().map(|column| if column.is_null(row) { "" } else { column.value(row) });
    let mut block = Block::default();
    if let (Content::Steps, [lists]) = (selection.content, contents) {
        let mut collector = Collector::new(selection);
        for (row, steps) in lists.as_list_opt::<i32>()?.iter().enumerate() {
            let steps = steps?;
            let [times, bodies] = steps.as_struct_opt()?.columns() else { return None };
            collector.add_series(identity(row), times.as_primitive_opt()?, &texts(bodies)?);
        }
        return Some(Block { steps: collector.finish(), ..block });
    }
    let [left, right] = contents else { return None };
    for row in 0..batch.num_rows() {
        let (series, _) = interner.intern(identity(row).map(|text| (text, hash_text(text))))?;
        if !selection.wants_name(&series) || !selection.wants_job(&series) {
            continue;
        }
        let run = if selection.content == Content::Samples {
            let lists = [left, right].into_iter().find(|lists| lists.is_valid(row) && has_items(lists, row))?;
            samples(&lists.as_list_opt::<i32>()?.value(row), &series)?.finish(series)?
        } else {
            let time = |column: &ArrayRef| Some(column.as_primitive_opt::<Int64Type>()?.value(row));
            Run::listed(series, time(left)?, time(right)?)
        };
        block.runs.push(Arc::new(run));
    }
    Some(block)
}

fn has_items(lists: &ArrayRef, row: usize) -> bool {
    lists.as_list_opt::<i32>().is_some_and(|lists| lists.value_length(row) > 0)
}

fn texts(column: &ArrayRef) -> Option<StringArray> {
    Some(cast(column, &DataType::Utf8).ok()?.as_string().clone())
}

fn samples(items: &ArrayRef, series: &Series) -> Option<RunBuilder> {
    let [times, values, delivery @ ..] = items.as_struct_opt()?.columns() else { return None };
    let mut samples = RunBuilder {
        times: times.as_primitive_opt::<Int64Type>()?.values().to_vec(),
        values: values.as_primitive_opt::<Float64Type>()?.values().to_vec(),
        deliveries: Vec::new(),
    };
    if series.sample_type.is_occurrence() {
        let [batch_ids, indexes, seqs] = delivery else { return None };
        let batch_ids = texts(batch_ids)?;
        let rows = itertools::izip!(
            &batch_ids,
            indexes.as_primitive_opt::<Int64Type>()?,
            seqs.as_primitive_opt::<Int64Type>()?
        );
        samples.deliveries = rows.map(|(batch_id, index, seq)| Delivery::new(batch_id, index, seq)).collect();
    }
    Some(samples)
}
