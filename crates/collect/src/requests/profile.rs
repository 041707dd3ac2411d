//! Turns msServiceProfiler's tables into requests, scheduler steps and gauges.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_vllm::catalogue::LOG_PREFIX;
use finelog_vllm::requests::SERVER;
use itertools::Itertools;
use serde_json::Value;

use super::saved::Found;
use super::table::{Record, Table};
use super::{Request, RequestRows};
use crate::log_origin::labels;
use crate::replica::Replica;
use crate::report::{Flaw, counted};
use crate::row::{Kind, Row};

const SCHEDULING: [&str; 3] = ["BatchSchedule", "batchFrameworkProcessing", "Schedule"];
const EXECUTION: [&str; 3] = ["modelExec", "modelRunnerExec", "Execute"];

/// A level is repeated this often while it does not change, but for no longer than the second of these.
const HOLD_MS: usize = 10_000;
const LONGEST_HOLD_MS: i64 = 600_000;

type Reader = fn(&Table<'_>, &Replica, &mut Found);

/// Each kind of table, by columns that only it has together. `batch.csv` has the cache's usage too, so it comes first.
const KINDS: [(&[&str], Reader); 5] = [
    (&["http_rid", "execution_time(ms)"], requests),
    (&["name", "batch_size"], steps),
    (&["name", "decode_batch_size"], steps),
    (&["kvcache_usage_rate"], cache),
    (&["waiting", "running"], statuses),
];

fn find(text: &str) -> Option<(Table<'_>, Reader)> {
    let table = Table::find(text)?;
    let (_, reader) = KINDS.iter().find(|(columns, _)| columns.iter().all(|column| table.has(column)))?;
    Some((table, *reader))
}

pub fn is_table(head: &str) -> bool {
    find(head).is_some()
}

pub fn read(text: &str, replica: &Replica, found: &mut Found) -> Result<()> {
    let (table, reader) = find(text).ok_or_else(|| Error::invalid("its header is not one of msServiceProfiler's"))?;
    reader(&table, replica, found);
    if found.rows.is_empty() && found.damage().is_none() {
        let text = "skipped, since it has no finished request, no level, and no batch by a name such as BatchSchedule";
        found.warnings.push((Flaw::NoContent, text.into()));
    }
    Ok(())
}

fn requests(table: &Table<'_>, replica: &Replica, found: &mut Found) {
    let mut rows = RequestRows::new(replica, SERVER);
    let read = table.read(found, |record| {
        let seconds = |column| Ok::<_, Error>(record.number(column)?.map(|ms| ms / 1000.0));
        let (Some(start_ms), Some(latency)) = (record.time_ms()?, seconds("execution_time(ms)")?) else {
            return Ok(None);
        };
        // The profiler writes 0 for a first token that it did not see.
        let first_token_s = seconds("first_token_latency(ms)")?.filter(|seconds| *seconds > 0.0);
        let queue_s = seconds("queue_wait_time(ms)")?;
        let request = Request {
            first_token_s,
            latency_s: Some(latency),
            output_tokens: record.count("reply_token_size")?,
            prefill_s: first_token_s.zip(queue_s).map(|(first, queue)| first - queue).filter(|seconds| *seconds > 0.0),
            prompt_tokens: record.count("recv_token_size")?,
            queue_s,
            request_id: record.text("http_rid").unwrap_or_default().to_owned(),
            start_ms: Some(start_ms),
            ..Request::default()
        };
        rows.row(start_ms as f64 + latency * 1000.0, request).map(Some)
    });
    let unfinished = read.iter().filter(|row| row.is_none()).count() as u64;
    if unfinished > 0 {
        let text = format!("left out {} whose start or end is not in the profile", counted(unfinished, "request"));
        found.warnings.push((Flaw::UnfinishedRequests, text));
    }
    found.rows.extend(read.into_iter().flatten());
}

enum Work {
    /// The counts of a step's body.
    Scheduled(BTreeMap<&'static str, Value>),
    /// In milliseconds.
    Executed(f64),
}

/// A step takes as long as the longest execution that begins before its engine schedules again.
fn steps(table: &Table<'_>, replica: &Replica, found: &mut Found) {
    let read = table.read(found, |record| {
        let name = record.text("name").unwrap_or_default();
        let work = match record.number("during_time(ms)")? {
            _ if SCHEDULING.contains(&name) => Work::Scheduled(counts(record)?),
            Some(ms) if EXECUTION.contains(&name) => Work::Executed(ms),
            _ => return Ok(None),
        };
        Ok(Some((record.count("dp_rank")?.unwrap_or(0), (time_of(record)?, work))))
    });
    let name: Arc<str> = "iteration".into();
    for (engine, mut works) in
        read.into_iter().flatten().into_group_map().into_iter().sorted_by_key(|(engine, _)| *engine)
    {
        works.sort_by_key(|(time, work)| (*time, matches!(work, Work::Executed(_))));
        let attributes = labels(&engine.to_string(), None);
        let batch_id = replica.batch_id(&format!("profile {:?} {attributes}", works.first().map(|(time, _)| time)));
        let mut index = 0;
        for step in works.chunk_by(|_, (_, next)| matches!(next, Work::Executed(_))) {
            let [(time, Work::Scheduled(counts)), executions @ ..] = step else { continue };
            let mut body = counts.clone();
            let times =
                executions.iter().filter_map(|(_, work)| if let Work::Executed(ms) = work { Some(*ms) } else { None });
            body.extend(times.reduce(f64::max).map(|ms| ("elapsed_ms", ms.into())));
            body.insert("index", index.into());
            let row = replica.row(*time, Kind::Event, Arc::clone(&name), Arc::clone(&attributes));
            let body_json = serde_json::to_string(&body).ok();
            found.rows.push(Row { batch_id: Arc::clone(&batch_id), record_index: index, body_json, ..row });
            index += 1;
        }
    }
}

/// Older profiles give only a batch's size and its one phase.
fn counts(record: &Record<'_>) -> Result<BTreeMap<&'static str, Value>> {
    let phase = record.text("batch_type").unwrap_or_default().to_lowercase();
    let [prefills, decodes] =
        match (record.count("prefill_batch_size")?, record.count("decode_batch_size")?, record.count("batch_size")?) {
            (None, None, None | Some(0)) => [0, 0],
            (None, None, Some(size)) if phase == "prefill" => [size, 0],
            (None, None, Some(size)) if phase == "decode" => [0, size],
            (None, None, Some(_)) => {
                return Err(Error::invalid("the batch has no size for each phase, and no batch_type of just one"));
            }
            (prefills, decodes, _) => [prefills, decodes].map(Option::unwrap_or_default),
        };
    let counts = [
        ("prefill_requests", Some(prefills)),
        ("decode_requests", Some(decodes)),
        ("prefill_tokens", record.count("prefill_scheduled_tokens")?),
        ("decode_tokens", record.count("decode_scheduled_tokens")?),
    ];
    Ok(counts.into_iter().filter_map(|(key, count)| Some((key, count?.into()))).collect())
}

/// From this time on, the named gauge of an engine has this value.
type Change = ((&'static str, u64), (i64, f64));

/// Numbers the engines of a table of gauges: by their rank, or else each process as it first appears.
#[derive(Default)]
struct Engines(BTreeMap<[Option<String>; 3], u64>);

impl Engines {
    fn of(&mut self, record: &Record<'_>) -> Result<u64> {
        let (process, next) =
            (["hostuid", "pid", "prof_id"].map(|column| record.text(column).map(String::from)), self.0.len());
        Ok(record.count("dp_rank")?.unwrap_or_else(|| *self.0.entry(process).or_insert(next as u64)))
    }
}

fn cache(table: &Table<'_>, replica: &Replica, found: &mut Found) {
    let mut engines = Engines::default();
    let changes = table.read(found, |record| match record.number("kvcache_usage_rate")? {
        None => Ok(None),
        Some(usage) if usage > 1.0 => Err(Error::invalid(format!("kvcache_usage_rate is {usage}, not from 0 to 1"))),
        Some(usage) => Ok(Some((("kv_cache_usage_perc", engines.of(record)?), (time_of(record)?, usage)))),
    });
    add_levels(changes.into_iter().flatten(), replica, found);
}

fn statuses(table: &Table<'_>, replica: &Replica, found: &mut Found) {
    const STATES: [(&str, &str); 3] =
        [("waiting", "num_requests_waiting"), ("running", "num_requests_running"), ("swapped", "num_requests_swapped")];
    let mut engines = Engines::default();
    let changes = table.read(found, |record| {
        let mut changes = Vec::new();
        for (column, name) in STATES {
            if let Some(count) = record.count(column)? {
                changes.push(((name, engines.of(record)?), (time_of(record)?, count as f64)));
            }
        }
        Ok(changes)
    });
    add_levels(changes.into_iter().flatten(), replica, found);
}

/// A gauge's sample stands for the time before it, and a profile's row for the time after. So each level is written again
/// just before the next. Like a log's status lines, the gauges have names of their own, and are never added to scrapes.
fn add_levels(changes: impl Iterator<Item = Change>, replica: &Replica, found: &mut Found) {
    for ((name, engine), changes) in changes.into_group_map().into_iter().sorted_by_key(|(gauge, _)| *gauge) {
        let (name, attributes) = (Arc::<str>::from(format!("{LOG_PREFIX}{name}")), labels(&engine.to_string(), None));
        let batch_id = replica.batch_id(&format!("profile {name} {attributes}"));
        let mut levels: BTreeMap<i64, f64> = BTreeMap::new();
        levels.extend(changes);
        let ends = levels.keys().copied().skip(1).map(Some).chain([None]);
        for ((&start, &level), next) in levels.iter().zip(ends) {
            let last = next.filter(|next| next - start <= LONGEST_HOLD_MS).map_or(start, |next| next - 1);
            for time in (start..last).step_by(HOLD_MS).chain([last]) {
                let row = replica.row(time, Kind::Gauge, Arc::clone(&name), Arc::clone(&attributes));
                found.rows.push(Row { batch_id: Arc::clone(&batch_id), record_index: time, value: Some(level), ..row });
            }
        }
    }
}

fn time_of(record: &Record<'_>) -> Result<i64> {
    record.time_ms()?.ok_or_else(|| Error::invalid("the row has no time"))
}
