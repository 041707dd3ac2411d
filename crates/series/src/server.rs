//! Fetches chunks from a Finelog server, in slices of time that fit within its limits.
//!
//! The server only groups samples by series. They are differenced here, after the slices have been
//! joined, so no answer depends on where a slice ends.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use finelog_model::budget::Budget;
use finelog_model::chunk::{Chunk, Delivery, Samples};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::label_sql::{self, Columns};
use finelog_model::quote::{identifier, integer, one_of};
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_store::schema::TELEMETRY_TIME;
use finelog_store::{ServerClient, Table, is_of_vllm_sql};
use finelog_vllm::nodes::NODE;

use crate::block::{Block, Visit};
use crate::interner::{Interner, hash_text};
use crate::scope::{Content, Scope};
use crate::split_events::EventSplitter;

const IDENTITY: &str = "name, \"cluster\", service, kind, resource_attributes_json, attributes_json";

/// A quarter of the server's limits: after such a reply, a slice twice as wide should fit.
const EASY_TIME: Duration = Duration::from_millis(2500);
const EASY_BYTES: usize = 16 << 20;

/// If even this is refused, size is not the trouble.
pub const NARROWEST_MS: i64 = 1000;

/// A range wider than this may be mostly empty, as that of `lifetime` is.
const WIDE_MS: i64 = 2 * 86_400_000;

/// Shows `visit` the rows of `scope` in `range`, as blocks, a slice of time after another.
pub async fn visit_blocks(
    server: &ServerClient,
    table: &Table,
    range: TimeRange,
    scope: &Scope,
    interner: &Interner,
    budget: &Budget,
    visit: Visit<'_>,
) -> Result<()> {
    let (mut from, mut to, mut width) = (range.from(), range.to(), range.width());
    let mut may_be_sparse = width > WIDE_MS;
    while from < to {
        let slice = TimeRange::new(from, to.min(from + width))?;
        let (outcome, took) = server.timed_query(&sql(&table.name, slice, scope), None, budget).await;
        match outcome {
            Ok(reply) => {
                let is_easy = took < EASY_TIME && reply.bytes < EASY_BYTES;
                for batch in &reply.batches {
                    budget.checkpoint().await?;
                    visit(&unpack(batch, scope, interner).ok_or_else(|| server.garbled("its columns are wrong"))?)?;
                }
                (from, width) = (slice.to(), slice.width() * if is_easy { 2 } else { 1 });
            }
            Err(error) if error.kind() == ErrorKind::TooLarge && slice.width() > NARROWEST_MS => {
                // A refusal for time costs ten seconds, so it is not worth risking at half the width.
                let divisor = if took < EASY_TIME { 2 } else { 4 };
                if std::mem::take(&mut may_be_sparse)
                    && let Ok(Some((first, last))) = server.times(&table.name, TELEMETRY_TIME, budget).await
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

fn sql(table: &str, slice: TimeRange, scope: &Scope) -> String {
    let mut conditions =
        vec![format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(slice.from()), integer(slice.to()))];
    conditions.push(match scope.content {
        Content::Steps | Content::Requests => "kind = 'event'".into(),
        _ => label_sql::is_sample(),
    });
    conditions.extend(scope.names.as_ref().map(|names| one_of("name", &names.stored)));
    let job = label_sql::value("job_id", Columns::Stored);
    conditions.extend(scope.jobs.as_ref().map(|jobs| one_of(&job, jobs.iter())));
    let node = label_sql::value(NODE, Columns::Stored);
    conditions.extend(scope.nodes.as_ref().map(|nodes| one_of(&node, nodes.iter())));
    conditions.extend(scope.only_vllm.then(is_of_vllm_sql));
    // Separate arrays of times and values would rely on the server's keeping them in one order.
    let columns = match scope.content {
        Content::Samples => {
            "array_agg(struct(timestamp_ms, value)) FILTER (WHERE COALESCE(kind, '') NOT IN ('counter', 'histogram')) AS snapshots,
  array_agg(struct(timestamp_ms, value, arrow_cast(batch_id, 'Utf8'), record_index, seq))
    FILTER (WHERE kind IN ('counter', 'histogram')) AS occurrences"
        }
        Content::Span => "MIN(timestamp_ms) AS first_ms, MAX(timestamp_ms) AS last_ms",
        _ => "array_agg(struct(timestamp_ms, arrow_cast(body_json, 'Utf8'))) AS events",
    };
    format!(
        "SELECT {IDENTITY},\n  {columns}\nFROM {}\nWHERE {}\nGROUP BY {IDENTITY}",
        identifier(table),
        conditions.join("\n  AND ")
    )
}

/// Reads a result of [`sql`]. `None` if it is not one.
fn unpack(batch: &RecordBatch, scope: &Scope, interner: &Interner) -> Option<Block> {
    let (identity, contents) = batch.columns().split_first_chunk::<6>()?;
    let identity: Vec<StringArray> = identity.iter().map(texts).collect::<Option<_>>()?;
    let identity: [StringArray; 6] = identity.try_into().ok()?;
    let identity = |row| identity.each_ref().map(|column| if column.is_null(row) { "" } else { column.value(row) });
    if let (Content::Steps | Content::Requests, [lists]) = (scope.content, contents) {
        let mut splitter = EventSplitter::new(scope);
        for (row, events) in lists.as_list_opt::<i32>()?.iter().enumerate() {
            let events = events?;
            let [times, bodies] = events.as_struct_opt()?.columns() else { return None };
            splitter.add_series(identity(row), times.as_primitive_opt()?, &texts(bodies)?);
        }
        return Some(splitter.finish());
    }
    let [left, right] = contents else { return None };
    let mut chunks = Vec::new();
    for row in 0..batch.num_rows() {
        let (series, _) = interner.intern(identity(row).map(|text| (text, hash_text(text))))?;
        if !scope.wants_name(&series) || !scope.wants_labels(&series) {
            continue;
        }
        let chunk = if scope.content == Content::Samples {
            let lists = [left, right].into_iter().find(|lists| lists.is_valid(row) && has_items(lists, row))?;
            samples(&lists.as_list_opt::<i32>()?.value(row), &series)?.into_chunk(series)?
        } else {
            let time = |column: &ArrayRef| Some(column.as_primitive_opt::<Int64Type>()?.value(row));
            Chunk::listed(series, time(left)?, time(right)?)
        };
        chunks.push(Arc::new(chunk));
    }
    Some(Block::of_samples(chunks))
}

fn has_items(lists: &ArrayRef, row: usize) -> bool {
    lists.as_list_opt::<i32>().is_some_and(|lists| lists.value_length(row) > 0)
}

fn texts(column: &ArrayRef) -> Option<StringArray> {
    Some(cast(column, &DataType::Utf8).ok()?.as_string().clone())
}

fn samples(items: &ArrayRef, series: &Series) -> Option<Samples> {
    let [times, values, delivery @ ..] = items.as_struct_opt()?.columns() else { return None };
    let mut samples = Samples {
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
