//! Answers from the log's files, several at a time.

use std::sync::{Arc, Mutex};

use finelog_model::budget::{Budget, Counted};
use finelog_model::error::Result;
use finelog_model::sync::lock;
use finelog_model::time::{Step, TimeRange};
use finelog_store::Segment;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;

use super::scan::{Found, LogFile};
use super::{LineFilter, Log, Page, Reach, ShownLine, Streams, Volume, shown};

/// Does `work` on each of `segments` in turn, each in a task of its own.
fn each<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    log: &Log,
    segments: Vec<Arc<Segment>>,
    mut work: impl FnMut(Log, Arc<Segment>) -> F,
) -> impl Stream<Item = Result<T>> + Unpin {
    let (concurrency, log) = (log.table.location().concurrency(), log.clone());
    let spawn = move |segment| AbortOnDropHandle::new(tokio::spawn(work(log.clone(), segment)));
    stream::iter(segments).map(spawn).buffer_unordered(concurrency).map(|outcome| outcome?)
}

fn overlapping(log: &Log, range: TimeRange, budget: &Budget) -> Vec<Arc<Segment>> {
    let segments = log.table.overlapping(range).cloned().collect_vec();
    budget.usage().add(Counted::Segments, segments.len() as u64);
    segments
}

pub fn add_span(streams: &mut Streams, stream: &Arc<super::Stream>, (first, last): (i64, i64)) {
    let span = streams.entry(Arc::clone(stream)).or_insert((first, last));
    *span = (span.0.min(first), span.1.max(last));
}

pub fn add_spans(streams: &mut Streams, found: &Found) {
    for run in found.rows.chunk_by(|a, b| a.stream == b.stream) {
        let span = run.iter().map(|row| row.time).minmax().into_option();
        span.into_iter().for_each(|span| add_span(streams, &found.streams[run[0].stream], span));
    }
}

pub async fn streams(log: &Log, filter: &LineFilter, budget: &Budget) -> Result<Streams> {
    let mut parts = each(log, overlapping(log, filter.range, budget), |log, segment| {
        let (filter, budget) = (filter.clone(), budget.clone());
        async move {
            let (file, mut streams) = (LogFile::open(&log, &segment, &budget).await?, Streams::new());
            for (rows, _) in file.groups(&filter) {
                add_spans(&mut streams, &file.find(&rows, &filter, filter.range).await?);
            }
            Ok(streams)
        }
    });
    let (mut all, mut memory) = (Streams::new(), budget.reservation());
    while let Some(part) = parts.try_next().await? {
        part.iter().for_each(|(stream, span)| add_span(&mut all, stream, *span));
        memory.resize(all.len() * 256)?;
    }
    Ok(all)
}

pub async fn volume(log: &Log, filter: &LineFilter, step: Step, budget: &Budget) -> Result<Volume> {
    let mut parts = each(log, overlapping(log, filter.range, budget), |log, segment| {
        let (filter, budget) = (filter.clone(), budget.clone());
        async move {
            let (file, mut counts) = (LogFile::open(&log, &segment, &budget).await?, foldhash::HashMap::default());
            for (rows, _) in file.groups(&filter) {
                let found = file.find(&rows, &filter, filter.range).await?;
                let counting = file.read_unordered(&found, |line| {
                    if let Some(level) = filter.level_of(line.text, line.level) {
                        *counts.entry((level, step.floor(line.position.time))).or_insert(0) += 1;
                    }
                    Ok(())
                });
                counting.await?;
            }
            Ok(counts)
        }
    });
    let mut all = Volume::new();
    while let Some(part) = parts.try_next().await? {
        part.into_iter().for_each(|(place, count)| *all.entry(place).or_default() += count);
    }
    Ok(all)
}

/// Reads the files and their groups in the order of the page's reach, and leaves out those that are too late for it.
pub async fn fill(page: &mut Page, log: &Log, filter: &LineFilter, budget: &Budget) -> Result<()> {
    let (reach, capacity) = (page.reach, page.capacity);
    let order = move |(first, last): (i64, i64)| if reach.is_forward() { first } else { !last };
    let times = |segment: &Segment| segment.times.unwrap_or((i64::MIN, i64::MAX));
    let mut segments = overlapping(log, filter.range, budget);
    segments.sort_by_key(|segment| order(times(segment)));

    let shared = Arc::new(Mutex::new(Page::new(reach, capacity - 1, budget)));
    let read = |log: Log, segment: Arc<Segment>| {
        let (filter, budget, shared) = (filter.clone(), budget.clone(), Arc::clone(&shared));
        async move {
            let page = || lock(&shared);
            let open = |(first, last)| page().open(filter.range).filter(|range| range.overlaps(first, last));
            if open(times(&segment)).is_none() {
                return Ok(());
            }
            let file = LogFile::open(&log, &segment, &budget).await?;
            for (rows, times) in file.groups(&filter).into_iter().sorted_by_key(|(_, times)| order(*times)) {
                let Some(range) = open(times) else { continue };
                let mut found = file.find(&rows, &filter, range).await?;
                if !filter.reads_text() {
                    keep_nearest(&mut found, reach, capacity);
                }
                let adding = file.read(&found, |line| {
                    let Some(level) = filter.level_of(line.text, line.level) else { return Ok(()) };
                    let mut page = page();
                    if !page.takes(line.position) {
                        return Ok(());
                    }
                    let (text, cut_chars) = shown(line.text);
                    page.add(ShownLine {
                        position: line.position,
                        stream: Arc::clone(line.stream),
                        level,
                        text,
                        cut_chars,
                    })
                });
                adding.await?;
            }
            Ok(())
        }
    };
    // The nearest file often fills the page, so it is read before the others are begun.
    let later = segments.split_off(segments.len().min(1));
    for segments in [segments, later] {
        each(log, segments, &read).try_collect::<()>().await?;
    }
    std::mem::swap(page, &mut lock(&shared));
    Ok(())
}

/// Leaves out the rows that `count` others come before, so that their text need not be read.
fn keep_nearest(found: &mut Found, reach: Reach, count: usize) {
    let distance = |time: i64| if reach.is_forward() { time } else { !time };
    // Only their `seq` tells on which side of the start the lines of its millisecond are.
    let is_certain = |time: &i64| reach.start().is_none_or(|start| start.time != *time);
    let mut distances = found.rows.iter().map(|row| row.time).filter(is_certain).map(distance).collect_vec();
    if distances.len() > count {
        let furthest = *distances.select_nth_unstable(count - 1).1;
        found.rows.retain(|row| distance(row.time) <= furthest);
    }
}
