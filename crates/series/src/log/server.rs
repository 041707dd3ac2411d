//! Answers from a Finelog server's log, by SQL that gives what its files would.
//!
//! Streams are listed first and tested here, so the rules of labels and filters have no second copy.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::quote::{identifier, integer, literal, one_of};
use finelog_model::time::{Step, TimeRange};
use finelog_store::schema::LOG_TIME;
use finelog_store::{ServerClient, Table};
use finelog_vllm::log::text::COLOUR;
use finelog_vllm::log::{Level, ray_replicas};
use itertools::Itertools;

use super::files::add_span;
use super::parsed::{Parsed, Parser, Wanted};
use super::scan::Line;
use super::{LineFilter, MAX_SHOWN_CHARS, Page, Position, ShownLine, Stream, Streams, Volume};
use crate::server::NARROWEST_MS;

/// Writes SQL for a log that may lack some columns.
pub struct Sql<'a>(&'a Table);

pub struct Server<'a> {
    pub client: &'a ServerClient,
    pub sql: Sql<'a>,
}

fn plain() -> String {
    format!("regexp_replace(data, {}, '', 'g')", literal(COLOUR))
}

fn any(conditions: impl Iterator<Item = String>) -> String {
    format!("({})", conditions.pad_using(1, |_| "FALSE".into()).join(" OR "))
}

impl<'a> Sql<'a> {
    pub fn of(table: &'a Table) -> Self {
        Self(table)
    }

    fn column(&self, name: &str, absent: &str) -> String {
        let is_there = self.0.descriptor.schema.index_of(name).is_ok();
        if is_there { format!("COALESCE({}, {absent})", identifier(name)) } else { absent.into() }
    }

    fn stream(&self) -> [String; 3] {
        [self.column("cluster", "''"), "key".into(), self.column("source", "''")]
    }

    fn stream_columns(&self) -> String {
        let [cluster, _, source] = self.stream();
        format!("{cluster} AS line_cluster, key, {source} AS line_source")
    }

    fn level(&self) -> String {
        Level::sql("data", &self.column("level", "0"))
    }

    /// `FROM` and `WHERE` for the filter's keys and range, and for the `others`.
    fn rows(&self, filter: &LineFilter, others: Vec<String>) -> String {
        let (from, to) = (integer(filter.range.from()), integer(filter.range.to()));
        let prefixes =
            filter.prefixes.as_ref().map(|all| any(all.iter().map(|own| format!("prefix(key, {})", literal(own)))));
        let mut conditions =
            [format!("{LOG_TIME} >= {from} AND {LOG_TIME} < {to}")].into_iter().chain(prefixes).chain(others);
        format!("FROM {}\nWHERE {}", identifier(&self.0.name), conditions.join("\n  AND "))
    }

    fn passing_rows(&self, filter: &LineFilter, mut others: Vec<String>) -> String {
        others.extend(filter.patterns.iter().map(|own| format!("regexp_like({}, {})", plain(), literal(own.as_str()))));
        if let Some(levels) = &filter.levels {
            let numbers = levels.iter().map(|level| *level as i8).pad_using(1, |_| -1).join(", ");
            others.push(format!("{} IN ({numbers})", self.level()));
        }
        self.rows(filter, others)
    }

    pub fn lines(&self, filter: &LineFilter, others: Vec<String>) -> String {
        format!(
            "SELECT {}, data, {LOG_TIME}, seq, {} AS stored_level\n{}",
            self.stream_columns(),
            self.column("level", "0"),
            self.passing_rows(filter, others)
        )
    }

    fn is_among<'s>(&self, streams: impl Iterator<Item = &'s Arc<Stream>>) -> String {
        let [cluster, key, source] = self.stream();
        let groups = streams.into_group_map_by(|stream| (&stream.cluster, &stream.source)).into_iter().sorted();
        any(groups.map(|((own_cluster, own_source), streams)| {
            let clusters = [own_cluster.as_str()].into_iter().chain((own_cluster == "local").then_some(""));
            let keys = streams.iter().map(|stream| &stream.key);
            format!("{} AND {} AND {}", one_of(&key, keys), one_of(&cluster, clusters), one_of(&source, [own_source]))
        }))
    }
}

/// A batch whose first `T` columns are text, and whose others are `N` integers.
struct Columns<const T: usize, const N: usize>([StringArray; T], [Int64Array; N]);

impl<const T: usize, const N: usize> Columns<T, N> {
    fn of(batch: &RecordBatch) -> Option<Self> {
        let (texts, numbers) = batch.columns().split_at_checked(T)?;
        let texts = texts.iter().map(|own| Some(cast(own, &DataType::Utf8).ok()?.as_string().clone()));
        let numbers =
            numbers.iter().map(|own| Some(cast(own, &DataType::Int64).ok()?.as_primitive::<Int64Type>().clone()));
        let (texts, numbers) = (texts.collect::<Option<Vec<_>>>()?, numbers.collect::<Option<Vec<_>>>()?);
        Some(Self(texts.try_into().ok()?, numbers.try_into().ok()?))
    }

    fn row(&self, at: usize) -> ([&str; T], [i64; N]) {
        let texts = self.0.each_ref().map(|own| if own.is_null(at) { "" } else { own.value(at) });
        (texts, self.1.each_ref().map(|own| if own.is_null(at) { 0 } else { own.value(at) }))
    }
}

impl Server<'_> {
    async fn each_row<const T: usize, const N: usize>(
        &self,
        sql: &str,
        budget: &Budget,
        mut visit: impl FnMut([&str; T], [i64; N]) -> Result<()>,
    ) -> Result<()> {
        let reply = self.client.query(sql, None, budget).await?;
        for batch in &reply.batches {
            budget.checkpoint().await?;
            let columns = Columns::<T, N>::of(batch).ok_or_else(|| self.client.garbled("its columns are wrong"))?;
            for at in 0..batch.num_rows() {
                let (texts, numbers) = columns.row(at);
                visit(texts, numbers)?;
            }
        }
        Ok(())
    }

    pub async fn streams(&self, filter: &LineFilter, budget: &Budget) -> Result<Streams> {
        let (columns, rows) = (self.sql.stream_columns(), self.sql.rows(filter, Vec::new()));
        let sql = format!("SELECT {columns}, MIN({LOG_TIME}), MAX({LOG_TIME})\n{rows}\nGROUP BY 1, 2, 3");
        let mut streams = Streams::new();
        let listing = self.each_row(&sql, budget, |stream, [first, last]| {
            let stream = Arc::new(Stream::new(stream));
            if filter.wants(&stream) {
                add_span(&mut streams, &stream, (first, last));
            }
            Ok(())
        });
        listing.await?;
        Ok(streams)
    }

    /// The conditions that stand for the filter's test of streams.
    async fn stream_conditions(&self, filter: &LineFilter, budget: &Budget) -> Result<Vec<String>> {
        if filter.streams.is_none() {
            return Ok(Vec::new());
        }
        Ok(vec![self.sql.is_among(self.streams(filter, budget).await?.keys())])
    }

    pub async fn fill(&self, page: &mut Page, filter: &LineFilter, budget: &Budget) -> Result<()> {
        let (sign, order) = if page.reach.is_forward() { (">", "ASC") } else { ("<", "DESC") };
        let mut conditions = self.stream_conditions(filter, budget).await?;
        conditions.extend(page.reach.start().map(|Position { time, seq }| {
            format!("({LOG_TIME} {sign} {} OR seq {sign} {})", integer(time), integer(seq))
        }));
        let (lines, plain, level) = (self.sql.lines(filter, conditions), plain(), Level::sql("data", "stored_level"));
        let sql = format!(
            "SELECT line_cluster, key, line_source, left({plain}, {MAX_SHOWN_CHARS}), {LOG_TIME}, seq, {level}, length({plain})
FROM ({lines}\nORDER BY {LOG_TIME} {order}, seq {order} LIMIT {}) AS lines",
            page.capacity
        );
        let adding = self.each_row(&sql, budget, |[cluster, key, source, text], [time, seq, level, chars]| {
            page.add(ShownLine {
                position: Position { time, seq },
                stream: Arc::new(Stream::new([cluster, key, source])),
                level: Level::numbered(level),
                text: text.to_owned(),
                cut_chars: usize::try_from(chars).unwrap_or(0).saturating_sub(MAX_SHOWN_CHARS),
            })
        });
        adding.await
    }

    pub async fn volume(&self, filter: &LineFilter, step: Step, budget: &Budget) -> Result<Volume> {
        let (rows, ms) = (self.sql.passing_rows(filter, self.stream_conditions(filter, budget).await?), step.ms());
        let start = format!("{LOG_TIME} - ({LOG_TIME} % {ms} + {ms}) % {ms}");
        let sql = format!("SELECT {}, {start}, COUNT(*)\n{rows}\nGROUP BY 1, 2", self.sql.level());
        let mut volume = Volume::new();
        let counting = self.each_row(&sql, budget, |[], [level, start, count]| {
            *volume.entry((Level::numbered(level), start)).or_default() += count.unsigned_abs();
            Ok(())
        });
        counting.await?;
        Ok(volume)
    }

    /// The conditions on the lines of `streams` that may be `wanted`.
    fn marked(&self, streams: &Streams, wanted: Wanted) -> Vec<String> {
        let marks = wanted.marks().into_iter().map(|mark| format!("contains(data, {})", literal(mark)));
        vec![self.sql.is_among(streams.keys()), any(marks)]
    }

    pub async fn has(&self, wanted: Wanted, filter: &LineFilter, budget: &Budget) -> Result<bool> {
        let streams = self.streams(filter, budget).await?;
        if streams.is_empty() {
            return Ok(false);
        }
        let sql = format!("SELECT seq\n{}\nLIMIT 1", self.sql.rows(filter, self.marked(&streams, wanted)));
        Ok(self.client.query(&sql, None, budget).await?.batches.iter().any(|batch| batch.num_rows() > 0))
    }

    /// A range that is too large for one reply is read in halves.
    pub async fn parse(&self, wanted: Wanted, filter: &LineFilter, budget: &Budget) -> Result<Vec<Arc<Parsed>>> {
        let streams = self.streams(filter, budget).await?;
        let (mut parser, mut memory) = (Parser::new(wanted), budget.reservation());
        let hull = streams.values().flat_map(|(first, last)| [*first, last + 1]).minmax().into_option();
        let mut slices = Vec::from_iter(hull);
        while let Some((from, to)) = slices.pop() {
            let slice = LineFilter { range: TimeRange::new(from, to)?, ..filter.clone() };
            let sql = match wanted {
                // Serve names the replica in every line of its own, so one of each name is enough.
                Wanted::RayNames => format!(
                    "SELECT {}, MIN(data), MIN({LOG_TIME}), 0 AS seq, 0 AS stored_level\n{} AND regexp_like({}, {})\nGROUP BY 1, 2, 3, regexp_replace({2}, {}, '\\1 \\2 \\3')",
                    self.sql.stream_columns(),
                    self.sql.rows(&slice, self.marked(&streams, wanted)),
                    plain(),
                    literal(ray_replicas::NAMING),
                    literal(&format!("(?s:^.*?){}(?s:.*$)", ray_replicas::NAMING)),
                ),
                _ => self.sql.lines(&slice, self.marked(&streams, wanted)),
            };
            let parsing = self.each_row(&sql, budget, |[cluster, key, source, text], [time, seq, level]| {
                if let Some((stream, _)) = streams.get_key_value(&Stream::new([cluster, key, source])) {
                    parser.add(&Line { position: Position { time, seq }, stream, level, text });
                }
                Ok(())
            });
            match parsing.await {
                Err(error) if error.kind() == ErrorKind::TooLarge && to - from > NARROWEST_MS => {
                    slices.extend([(from.midpoint(to), to), (from, from.midpoint(to))]);
                }
                outcome => outcome?,
            }
            memory.resize(parser.bytes())?;
        }
        Ok(parser.finish(streams))
    }
}
