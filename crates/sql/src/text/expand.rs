//! Replaces the names of views, and `telemetry_v1`, with what they stand for in one query.

use std::collections::{BTreeMap, BTreeSet};

use finelog_model::error::{Error, Result};
use finelog_model::label_sql::{self, Columns, DELTAS_VIEW, REQUESTS_VIEW, STEPS_VIEW};
use finelog_model::labels::Filter;
use finelog_model::quote::{identifier, integer};
use finelog_model::time::{AbsurdTime, Epoch, MAX_TIME_MS, TimeRange, format_time, now_ms};
use finelog_store::schema::TELEMETRY_TABLE;

use super::statement::{Reference, Statement};
use super::tokens::splice;
use crate::views::deltas_sql::PlainDeltas;
use crate::views::events_sql;

/// How the views are to be computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Views {
    /// Natively, from the series that this process reads and caches.
    Native,
    /// By their definitions in plain SQL, which a Finelog server and workers can run.
    Plain,
}

pub struct Expansion<'a> {
    pub views: Views,
    /// Whether `requests` names something else than the view.
    pub hides_requests: bool,
    /// What `telemetry_v1` stands for.
    pub table: &'a str,
    /// The SQL of the relation that the views read, which may join several tables.
    pub vllm_rows: &'a str,
    /// The telemetry tables that the statement reads under their own names.
    pub telemetry_tables: &'a BTreeSet<String>,
    pub range: TimeRange,
    pub lookback_ms: i64,
    /// These restrict every read of a view or a telemetry table.
    pub filters: &'a [Filter],
    /// Queries, already expanded, to put in place of their names.
    pub subqueries: &'a BTreeMap<String, String>,
}

impl Expansion<'_> {
    pub fn apply(&self, statement: &Statement) -> Result<String> {
        let mut replacements = Vec::new();
        for reference in &statement.references {
            let Some(relation) = self.relation(reference)? else { continue };
            let alias =
                if reference.has_alias { String::new() } else { format!(" AS {}", identifier(&reference.name)) };
            replacements.push((reference.bytes.clone(), relation + &alias));
        }
        Ok(splice(&statement.sql, 0..statement.sql.len(), replacements))
    }

    /// `None` for a table that needs no change.
    fn relation(&self, reference: &Reference) -> Result<Option<String>> {
        let name = reference.name.as_str();
        if let Some(subquery) = self.subqueries.get(name) {
            return Ok(Some(format!("(\n{subquery}\n)")));
        }
        let restricted = |relation: String, columns| match label_sql::conditions(self.filters, columns).as_slice() {
            [] => relation,
            // DataFusion 53.1 takes `job_id = 'a'` for a constant, and then fails to plan a window over job_id.
            conditions if self.views == Views::Plain && columns == Columns::View => {
                format!("(SELECT * FROM {relation} WHERE ({}) IS TRUE)", conditions.join(" AND "))
            }
            conditions => format!("(SELECT * FROM {relation} WHERE {})", conditions.join(" AND ")),
        };
        let scan_filters = || [self.filters, &reference.hints.filters].concat();
        Ok(Some(match name {
            DELTAS_VIEW => {
                let (range, lookback_ms) = self.bounds(&reference.arguments)?;
                let view = match self.views {
                    Views::Native => {
                        format!("{DELTAS_VIEW}({}, {}, {lookback_ms})", integer(range.from()), integer(range.to()))
                    }
                    Views::Plain => {
                        let names = reference.hints.names.as_ref();
                        let view =
                            PlainDeltas { rows: self.vllm_rows, range, lookback_ms, names, filters: &scan_filters() }
                                .sql();
                        format!("(\n{view}\n)")
                    }
                };
                restricted(view, Columns::View)
            }
            STEPS_VIEW | REQUESTS_VIEW if name == STEPS_VIEW || !self.hides_requests => {
                let range = self.events_range(name, &reference.arguments)?;
                let plain = if name == STEPS_VIEW { events_sql::steps } else { events_sql::requests };
                match self.views {
                    Views::Native => {
                        restricted(format!("{name}({}, {})", integer(range.from()), integer(range.to())), Columns::View)
                    }
                    Views::Plain => format!("(\n{}\n)", plain(self.vllm_rows, range, &scan_filters())),
                }
            }
            TELEMETRY_TABLE => restricted(identifier(self.table), Columns::Stored),
            _ if self.telemetry_tables.contains(name) => restricted(identifier(name), Columns::Stored),
            _ if name.contains('.') => identifier(name),
            _ => return Ok(None),
        }))
    }

    fn bounds(&self, arguments: &[Option<i64>]) -> Result<(TimeRange, i64)> {
        match arguments.iter().copied().collect::<Option<Vec<i64>>>().as_deref() {
            Some([]) => Ok((self.range, self.lookback_ms)),
            Some(&[from, to]) => Ok((self.view_range(DELTAS_VIEW, from, to)?, self.lookback_ms)),
            Some(&[from, to, lookback_ms @ 0..=MAX_TIME_MS]) => {
                Ok((self.view_range(DELTAS_VIEW, from, to)?, lookback_ms))
            }
            _ => Err(Error::invalid(format!(
                "write {DELTAS_VIEW}(from, to) or {DELTAS_VIEW}(from, to, lookback), with constants in milliseconds or RFC 3339 times"
            ))),
        }
    }

    fn events_range(&self, view: &str, arguments: &[Option<i64>]) -> Result<TimeRange> {
        match *arguments {
            [] => Ok(self.range),
            [Some(from), Some(to)] => self.view_range(view, from, to),
            _ => {
                Err(Error::invalid(format!("write {view}(from, to), with constants in milliseconds or RFC 3339 times")))
            }
        }
    }

    /// The range that a view's arguments give. A huge number stands for "all".
    ///
    /// An epoch in another unit is refused and not converted, because the SQL around it counts milliseconds too.
    fn view_range(&self, view: &str, from: i64, to: i64) -> Result<TimeRange> {
        // Rows that were stored in the wrong unit put the query's own range in 1970, and macros pass that range on.
        let range_is_alike = [self.range.from(), self.range.to()].into_iter().any(|end| in_wrong_unit(end).is_some());
        for number in [from, to] {
            if let Some(Epoch { ms, unit }) = in_wrong_unit(number).filter(|_| !range_is_alike) {
                return Err(Error::invalid(format!(
                    "{view} takes milliseconds, but {number} looks like epoch {unit}: write {ms} or '{}'",
                    format_time(ms)
                )));
            }
        }
        TimeRange::new(from.max(-MAX_TIME_MS), to.min(MAX_TIME_MS)).map_err(|error| error.within(view))
    }
}

/// The time that `number` was meant to be, if it is plainly an epoch in another unit than milliseconds.
fn in_wrong_unit(number: i64) -> Option<Epoch> {
    let epoch = Epoch::recognise(number as f64).filter(|epoch| epoch.ms != number)?;
    let is_round = number.to_string().trim_end_matches('0').len() == 1;
    let means_all = number > MAX_TIME_MS && (is_round || AbsurdTime::of(epoch.ms, now_ms()).is_some());
    (!means_all).then_some(epoch)
}
