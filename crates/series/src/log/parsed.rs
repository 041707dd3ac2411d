//! What the lines of a job's tasks say in numbers. Each file's share is cached, so only new files are parsed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::time::TimeRange;
use finelog_store::Segment;
use finelog_vllm::log::iteration::{self, Engine};
use finelog_vllm::log::ray_replicas;
use finelog_vllm::log::settings_line::{self, SettingsLine};
use finelog_vllm::log::status::{self, Status};

use super::files::add_spans;
use super::scan::{Line, LogFile};
use super::{COLLECTED, LineFilter, Log, Position, Stream, Streams, prefixes_of_jobs};
use crate::block::Block;
use crate::cache::SeriesCache;
use crate::scope::{Content, Scope};
use crate::steps::{SchedulerStep, in_order};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Steps,
    /// With the lines that begin a run.
    Statuses,
    Settings,
    RayNames,
}

/// A line that is not a step.
#[derive(Debug)]
pub enum Mark {
    Status { engine: String, actor: Option<String>, status: Status },
    Settings { actor: Option<String>, line: SettingsLine },
    Named { actor: String, id: String },
}

/// What was found in some of one stream's lines.
#[derive(Debug)]
pub struct Parsed {
    pub stream: Arc<Stream>,
    /// The first and the last time of all those lines.
    pub span: (i64, i64),
    /// Each engine's steps, in order.
    pub steps: Vec<(Engine, Arc<[SchedulerStep]>)>,
    pub marks: Vec<(Position, Mark)>,
}

pub struct Parser {
    reads_steps: bool,
    streams: foldhash::HashMap<Arc<Stream>, Pending>,
    bytes: usize,
}

#[derive(Default)]
struct Pending {
    steps: Vec<(Engine, Vec<SchedulerStep>)>,
    /// The last step's prefix, and its engine's place. The lines of one second share a prefix.
    latest: Option<(String, usize)>,
    marks: Vec<(Position, Mark)>,
    names: HashMap<String, String>,
}

const MARK_BYTES: usize = size_of::<(Position, Mark)>() + 64;

impl Wanted {
    /// A line that is wanted has one of these.
    pub fn marks(self) -> Vec<&'static str> {
        match self {
            Self::Steps => vec![iteration::MARK],
            Self::Statuses => settings_line::marks().chain([status::MARK]).collect(),
            Self::Settings => settings_line::marks().collect(),
            Self::RayNames => vec![ray_replicas::MARK],
        }
    }
}

impl Parsed {
    pub fn heap_bytes(&self) -> usize {
        512 + self.marks.len() * MARK_BYTES + self.steps.iter().map(|(_, steps)| size_of_val(&**steps)).sum::<usize>()
    }
}

impl Parser {
    /// Unless steps are wanted, it finds every kind of mark.
    pub fn new(wanted: Wanted) -> Self {
        Self { reads_steps: wanted == Wanted::Steps, streams: foldhash::HashMap::default(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A torn line is skipped, as the collector skips it.
    pub fn add(&mut self, &Line { position, stream, text, .. }: &Line<'_>) {
        if self.reads_steps {
            for found in iteration::parse_line(text).into_iter().flatten() {
                let own = self.streams.entry(Arc::clone(stream)).or_default();
                own.steps_after(found.prefix).push(SchedulerStep::logged(position.time, found.step));
                self.bytes += size_of::<SchedulerStep>() * 2;
            }
            return;
        }
        let mark = if let Some((prefix, Some(status))) = status::parse_line(text) {
            let engine = Engine::named_in(&prefix);
            Mark::Status { engine: status::engine_label(&prefix, &engine), actor: engine.ray_actor, status }
        } else if let Some(line) = settings_line::parse_line(text) {
            Mark::Settings { actor: Engine::named_in(&line.prefix).ray_actor, line }
        } else if let Some((actor, id)) = ray_replicas::naming(text) {
            let names = &mut self.streams.entry(Arc::clone(stream)).or_default().names;
            if names.insert(actor.clone(), id.clone()).is_some_and(|known| known == id) {
                return;
            }
            Mark::Named { actor, id }
        } else {
            return;
        };
        self.streams.entry(Arc::clone(stream)).or_default().marks.push((position, mark));
        self.bytes += MARK_BYTES;
    }

    /// `streams` are all that the lines were looked for in.
    pub fn finish(mut self, streams: Streams) -> Vec<Arc<Parsed>> {
        let parsed = |(stream, span): (Arc<Stream>, _)| {
            let Pending { steps, marks, .. } = self.streams.remove(&stream).unwrap_or_default();
            let steps = steps.into_iter().map(|(engine, steps)| (engine, in_order(steps))).collect();
            Arc::new(Parsed { stream, span, steps, marks })
        };
        streams.into_iter().map(parsed).collect()
    }
}

impl Pending {
    /// The steps of the engine that `prefix` names.
    fn steps_after(&mut self, prefix: String) -> &mut Vec<SchedulerStep> {
        let place = match &self.latest {
            Some((known, place)) if *known == prefix => *place,
            _ => {
                let engine = Engine::named_in(&prefix);
                let place = self.steps.iter().position(|(known, _)| *known == engine).unwrap_or_else(|| {
                    self.steps.push((engine, Vec::new()));
                    self.steps.len() - 1
                });
                self.latest = Some((prefix, place));
                place
            }
        };
        &mut self.steps[place].1
    }
}

/// The lines of these jobs' own tasks, but for those that the collector has made rows of already.
fn filter(jobs: Option<&BTreeSet<String>>, range: TimeRange) -> LineFilter {
    let own = jobs.cloned();
    let is_wanted = move |stream: &Stream| {
        stream.source != COLLECTED && own.as_ref().is_none_or(|jobs| jobs.contains(stream.job()))
    };
    LineFilter { streams: Some(Arc::new(is_wanted)), ..LineFilter::new(jobs.map(prefixes_of_jobs), range) }
}

pub(crate) async fn of_file(log: &Log, segment: &Segment, scope: &Scope, budget: &Budget) -> Result<Block> {
    let wanted = if scope.content == Content::LoggedSteps { Wanted::Steps } else { Wanted::Statuses };
    let (file, filter) = (LogFile::open(log, segment, budget).await?, filter(scope.jobs.as_deref(), TimeRange::ALL));
    let (mut parser, mut streams, mut memory) = (Parser::new(wanted), Streams::new(), budget.reservation());
    for (rows, _) in file.groups(&filter) {
        let found = file.find(&rows, &filter, filter.range).await?;
        add_spans(&mut streams, &found);
        let parsing = file.read(&found, |line| {
            parser.add(&line);
            Ok(())
        });
        parsing.await?;
        memory.resize(parser.bytes())?;
    }
    Ok(Block::of_log(parser.finish(streams)))
}

/// Parses the lines of some jobs. `None` means any.
pub struct Parsing<'a> {
    pub log: Log,
    pub jobs: Option<&'a BTreeSet<String>>,
    pub cache: &'a Arc<SeriesCache>,
    pub budget: &'a Budget,
}

impl Parsing<'_> {
    /// At least what is `wanted` of the lines in `range`, in no order. `memory` pays for it.
    pub async fn read(&self, wanted: Wanted, range: TimeRange, memory: &mut Reservation) -> Result<Vec<Arc<Parsed>>> {
        if let Some(server) = self.log.server() {
            let all = server.parse(wanted, &filter(self.jobs, range), self.budget).await?;
            memory.grow(all.iter().map(|parsed| parsed.heap_bytes()).sum())?;
            return Ok(all);
        }
        let content = if wanted == Wanted::Steps { Content::LoggedSteps } else { Content::LoggedMarks };
        let mut all = Vec::new();
        let mut keep = |block: &Block| {
            all.extend(block.log.iter().cloned());
            memory.claim(&block.memory, block.memory.size())
        };
        let scope = Scope::of_events(content, self.jobs.cloned());
        self.cache.visit_log(&self.log, range, &scope, self.budget, &mut keep).await?;
        Ok(all)
    }

    pub async fn has_steps(&self, range: TimeRange) -> Result<bool> {
        if let Some(server) = self.log.server() {
            return server.has(Wanted::Steps, &filter(self.jobs, range), self.budget).await;
        }
        let all = self.read(Wanted::Steps, range, &mut self.budget.reservation()).await?;
        Ok(all
            .iter()
            .flat_map(|parsed| &parsed.steps)
            .any(|(_, steps)| steps.iter().any(|step| range.contains(step.time))))
    }
}
