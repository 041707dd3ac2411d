//! Answers a metric query: finds its metric's form, plans it, computes it, and says what to know about the answer.

use std::collections::{BTreeMap, BTreeSet};

use finelog_metric::{
    BareLines, Basis, DividedFold, Form, Function, Input, MetricQuery, Plan, Purpose, RequestRows, Survey,
    double_counting, form, legend, plan, tally, translate,
};
use finelog_model::answer::{Answer, Body, Line, Shape};
use finelog_model::budget::Reservation;
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::limits::MAX_POINTS;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::SeriesReader;
use finelog_model::time::{Step, TimeRange, format_duration};
use finelog_sql::Rows;
use finelog_vllm::catalogue;
use finelog_vllm::requests::Quantity;
use futures::FutureExt;

use crate::context::Context;
use crate::logged::{self, Logged};
use crate::requests::{self, Selection, Wanted, exact};
use crate::route::{Place, Reads};
use crate::{absence, expansion};

/// Whether a step that is finer than the scrapes may be widened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Widening {
    ToCadence,
    Never,
}

/// A metric query with its range and step, before anything is known of its metric's rows.
pub struct Question<'a> {
    query: &'a MetricQuery,
    /// The canonical name.
    pub metric: String,
    pub range: TimeRange,
    asked_step: Step,
    lookback_ms: i64,
    widening: Widening,
}

/// The numbers of a metric query, as a panel and a SQL query's `with` both use them.
pub struct Evaluated {
    pub plan: Plan,
    pub lines: BareLines,
    pub notices: Vec<Notice>,
    /// The observer of each group that is computed from single requests.
    pub observers: BTreeMap<Vec<String>, String>,
    /// Why the answer is empty, if the samples in the range tell.
    why_empty: Option<Notice>,
    /// Pays for `lines`.
    memory: Reservation,
}

impl Evaluated {
    pub async fn why_empty(&self, context: &Context) -> Result<Option<Notice>> {
        match &self.why_empty {
            _ if !self.lines.lines.is_empty() => Ok(None),
            Some(notice) => Ok(Some(notice.clone())),
            None if self.plan.requests.is_some() => {
                Ok(Some(requests::why_none(context, &self.plan.filters, self.plan.range).await))
            }
            None => absence::explain(context, &self.plan.metric, &self.plan.filters, self.plan.range).await.map(Some),
        }
    }
}

pub async fn run(context: &Context, query: &MetricQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let mut evaluated = Question::new(context, query, range, step, Widening::ToCadence)?.evaluate(context).await?;
    evaluated.notices.extend(evaluated.why_empty(context).await?);
    let Evaluated { plan, lines, notices, .. } = evaluated;
    let unit = legend::unit(&plan);
    let bounds = lines.bounds;
    let lines = lines.lines.into_iter().map(|bare| {
        let bounds = bounds.get(&bare.labels).copied();
        let labels = plan.label_keys().map(String::from).zip(bare.labels).enumerate();
        let labels = labels.filter(|(index, (_, value))| *index < plan.group_by.len() || !value.is_empty());
        let labels = labels.map(|(_, label)| label).collect();
        let line = Line { name: plan.metric.clone(), labels, legend: None, unit, points: bare.points, bounds };
        Line { legend: Some(legend::of_metric(&query.legend, &plan, &line)), ..line }
    });
    let shape = match (plan.step, plan.statistic()) {
        (None, _) => Shape::Instant,
        (_, Some(plan::Statistic::Heatmap)) => Shape::Heatmap,
        _ => Shape::TimeSeries,
    };
    let sql = translate(&plan, Purpose::Reading, "");
    Ok(Answer { notices, sql, step: plan.step, ..Answer::new(Body::Lines(shape, lines.collect())) })
}

impl<'a> Question<'a> {
    pub fn new(
        context: &Context,
        query: &'a MetricQuery,
        range: TimeRange,
        step: Step,
        widening: Widening,
    ) -> Result<Self> {
        let lookback_ms = plan::lookback_ms(query, range, context.shared.lookback_ms);
        Ok(Self { query, metric: plan::metric_name(query)?, range, asked_step: step, lookback_ms, widening })
    }

    pub fn filters(&self) -> &[Filter] {
        &self.query.filters
    }

    /// The range of the rows that the answer depends on.
    pub fn scan(&self) -> TimeRange {
        self.range.scan(self.lookback_ms)
    }

    /// The asked step, or a multiple of it that gives no more than the most points.
    fn step(&self) -> Step {
        self.asked_step.covering(self.range.width() as f64 / MAX_POINTS as f64)
    }

    /// `forms` are those of the selected series. Without any, the plan is for what else is known of the metric.
    pub async fn plan(&self, context: &Context, forms: &BTreeSet<Form>) -> Result<Plan> {
        let plan = |forms| Plan::new(self.query, forms, self.range, self.step(), self.lookback_ms);
        if forms.is_empty() { plan(&absence::forms(context, &self.metric, self.range).await?) } else { plan(forms) }
    }

    /// Whether the plan's step depends on how often its metric is scraped.
    pub fn may_widen(&self, plan: &Plan) -> bool {
        self.widening == Widening::ToCadence && plan.counts_whole_deltas()
    }

    pub fn widen(&self, plan: &mut Plan, survey: &Survey) {
        if self.may_widen(plan) {
            plan.step = survey.wider_step(plan).or(plan.step);
        }
    }

    fn step_notice(&self) -> Option<Notice> {
        let text = format!(
            "The step was widened to {} to stay within {MAX_POINTS} points.",
            format_duration(self.step().ms())
        );
        (!self.query.instant && self.step() != self.asked_step).then(|| Notice::new(Code::StepWidened, text))
    }

    /// The requests that would stand in for the metric's buckets, with the plan of their lines. `None` if none may.
    pub async fn requests(&self, context: &Context) -> Result<Option<(Selection, Wanted<'_>, Plan)>> {
        let MetricQuery { basis, function, filters, group_by, .. } = self.query;
        let Some(quantity) = Quantity::of_metric(&self.metric) else {
            let names = Quantity::OF_HISTOGRAMS.map(|(name, _)| name).join(", ");
            let text = format!("single requests do not give {}: the basis `requests` suits {names}", self.metric);
            return if *basis == Basis::Requests { Err(Error::invalid(text)) } else { Ok(None) };
        };
        if *basis == Basis::Buckets || function.is_some_and(|own| !Form::Observations.functions().contains(&own)) {
            return Ok(None);
        }
        let mut plan = self.plan(context, &[Form::Observations].into()).await?;
        let histogram = Some(self.metric.as_str());
        let wanted = Wanted { filters, group_by, range: self.range, basis: *basis, quantity, histogram };
        let mut selection = Wanted { group_by: &plan.group_by, ..wanted }.select(context).await?;
        // A histogram's own buckets are as exact as requests would be, and finer.
        if *function == Some(Function::Heatmap) && !wanted.insists() && !selection.scraped.is_empty() {
            selection = Selection::default();
        }
        plan.requests = Some(RequestRows { quantity, choice: selection.choice(), others: None });
        Ok(Some((selection, wanted, plan)))
    }

    /// Each group comes from single requests if they cover it, and else from samples.
    pub async fn evaluate(&self, context: &Context) -> Result<Evaluated> {
        let Some((selection, wanted, mut plan)) = self.requests(context).boxed().await? else {
            return self.of_samples(context).await;
        };
        let (mut notices, mut others) = (selection.notices(), BareLines::default());
        if wanted.insists() || selection.is_whole() {
            notices.extend(plan.unused_options(self.query).into_iter().chain(self.step_notice()));
        } else {
            let mut sampled = self.of_samples(context).await?;
            sampled.notices.append(&mut notices);
            if selection.groups.is_empty() {
                return Ok(sampled);
            }
            (plan.step, notices, others) = (sampled.plan.step, sampled.notices, sampled.lines);
            others.lines.retain(|line| !selection.groups.contains_key(&line.labels[..plan.group_by.len()]));
            if let Some(rows) = plan.requests.as_mut().filter(|_| !others.lines.is_empty()) {
                rows.others = Some(Box::new(sampled.plan));
            }
        }
        let mut lines = exact::lines(&selection, &plan, wanted.quantity, &context.budget).await?;
        lines.lines.append(&mut others.lines);
        others.bounds.append(&mut lines.bounds);
        lines.bounds = others.bounds;
        lines.sort(&plan);
        context.budget.limits().check_answer(lines.lines.len(), lines.points())?;
        notices.extend(exact::unknown(&selection, wanted.quantity));
        let observers = selection.groups.into_iter().map(|(group, seen)| (group, seen.observer)).collect();
        Ok(Evaluated {
            memory: context.budget.reserve(lines.bytes())?,
            plan,
            lines,
            notices,
            observers,
            why_empty: None,
        })
    }

    /// A serve, or the whole selection, that has no line from scrapes gets one from its log.
    async fn of_samples(&self, context: &Context) -> Result<Evaluated> {
        let mut scraped = self.of_scrapes(context).await?;
        let is_empty = scraped.lines.lines.is_empty();
        if !is_empty && !scraped.plan.group_by.iter().any(|key| key == "job_id") {
            return Ok(scraped);
        }
        let asked_step = scraped.plan.step.unwrap_or(self.asked_step);
        let widening = if is_empty { self.widening } else { Widening::Never };
        let again = Self { metric: self.metric.clone(), asked_step, widening, ..*self };
        let Some(mut logged) = again.of_log(context).boxed().await? else { return Ok(scraped) };
        if is_empty {
            logged.notices.extend(scraped.plan.unused_options(self.query));
            return Ok(logged);
        }
        let known: BTreeSet<&Vec<String>> = scraped.lines.lines.iter().map(|line| &line.labels).collect();
        logged.lines.lines.retain(|line| !known.contains(&line.labels));
        if !logged.lines.lines.is_empty() {
            scraped.memory.grow(logged.lines.bytes())?;
            scraped.lines.lines.append(&mut logged.lines.lines);
            scraped.lines.sort(&scraped.plan);
            context.budget.limits().check_answer(scraped.lines.lines.len(), scraped.lines.points())?;
            scraped.notices.append(&mut logged.notices);
        }
        Ok(scraped)
    }

    /// The answer from the log's status lines where no scrape covers them, if that has any line.
    pub async fn of_log(&self, context: &Context) -> Result<Option<Evaluated>> {
        let Some(stored_name) = catalogue::logged_name(&self.metric) else { return Ok(None) };
        let Some(logged) = Logged::read(context, self.filters(), self.scan()).await? else { return Ok(None) };
        let (plan, _, mut lines) = self.fold(context, &logged.reader).await?;
        lines.sort(&plan);
        context.budget.limits().check_answer(lines.lines.len(), lines.points())?;
        let (plan, memory) = (Plan { metric: stored_name.to_owned(), ..plan }, context.budget.reserve(lines.bytes())?);
        let evaluated = Evaluated {
            plan,
            lines,
            notices: vec![logged::notice(&self.metric)],
            observers: BTreeMap::new(),
            why_empty: None,
            memory,
        };
        Ok(Some(evaluated).filter(|evaluated| !evaluated.lines.lines.is_empty()))
    }

    async fn of_scrapes(&self, context: &Context) -> Result<Evaluated> {
        let compute = |place: Place| match place {
            Place::Here { .. } => self.fold(context, &context.reader).boxed(),
            Place::Workers => self.fold_on_workers(context).boxed(),
            Place::HereInPlainSql | Place::Server { .. } => self.run_as_sql(context, place).boxed(),
        };
        let reads = if context.reader.has_tenancy() { Reads::Derived } else { Reads::Deltas(self.scan()) };
        let rows = if context.shared.router.stays_here() { 0 } else { context.stored_rows(self.scan()).await? };
        let (plan, survey, mut lines) = context.shared.router.run_metric(reads, rows, compute).await?;
        lines.sort(&plan);
        context.budget.limits().check_answer(lines.lines.len(), lines.points())?;

        let mut notices = plan.unused_options(self.query);
        notices.extend(survey.notices(&plan));
        let counted_twice = double_counting::check(&context.reader, &plan, &survey, &context.budget);
        notices.extend(absence::patiently(counted_twice).await?.flatten());
        notices.extend(lines.caveats.notices(&self.metric));
        notices.extend(self.step_notice());
        let memory = context.budget.reserve(lines.bytes())?;
        Ok(Evaluated { why_empty: survey.why_empty(&plan), plan, lines, notices, observers: BTreeMap::new(), memory })
    }

    async fn fold(&self, context: &Context, reader: &dyn SeriesReader) -> Result<(Plan, Survey, BareLines)> {
        let budget = &context.budget;
        let input =
            Input::read(reader, &self.metric, self.filters(), self.scan(), !self.query.skips_buckets, budget).await?;
        let mut plan = self.plan(context, &input.forms).await?;
        let (folded, survey) = input.fold(&plan, budget).await?;
        self.widen(&mut plan, &survey);
        let lines = folded.finish(&plan, budget).await?;
        Ok((plan, survey, lines))
    }

    /// A plan depends on the forms of the series, which only the workers see. So they get a guess, and report the forms. If
    /// the guess was wrong, they fold again, from their caches.
    async fn fold_on_workers(&self, context: &Context) -> Result<(Plan, Survey, BareLines)> {
        let fold = |plan| async {
            let fold = DividedFold { plan, with_buckets: !self.query.skips_buckets };
            context.shared.runner.fold(&fold, context.snapshot(), &context.budget).await
        };
        let guess = self.likely_plan()?;
        let mut merged = fold(guess.clone()).await?;
        let mut plan = self.plan(context, &merged.forms).await?;
        if plan.operation != guess.operation && !merged.forms.is_empty() {
            drop(merged);
            merged = fold(plan.clone()).await?;
        }
        let (folded, survey) = merged.finish(&plan);
        self.widen(&mut plan, &survey);
        let lines = folded.finish(&plan, &context.budget).await?;
        Ok((plan, survey, lines))
    }

    /// A query that suits no form gets some other plan, since its error names the forms that its metric has.
    fn likely_plan(&self) -> Result<Plan> {
        let plan = |query, form| Plan::new(query, &[form].into(), self.range, self.step(), self.lookback_ms);
        let mut forms = Form::known(&self.metric).into_iter().chain([Form::Counter, Form::Gauge, Form::Histogram]);
        let other =
            MetricQuery { instant: true, ..MetricQuery::new(Function::Increase, &self.query.metric, self.filters()) };
        forms.find_map(|form| plan(self.query, form).ok()).map_or_else(|| plan(&other, Form::Counter), Ok)
    }

    async fn run_as_sql(&self, context: &Context, place: Place) -> Result<(Plan, Survey, BareLines)> {
        let sql = tally::sql(&self.metric, self.filters(), self.range, self.lookback_ms);
        let tallies = tally::read(&self.execute(context, sql, self.filters(), place).await?.batch)?;
        let mut plan =
            self.plan(context, &form::forms(tallies.iter().map(|tally| &tally.series), &self.metric)).await?;
        let has_rows = !tallies.is_empty();
        let survey = Survey::new(&plan, tallies);
        self.widen(&mut plan, &survey);
        let mut lines = BareLines::default();
        if has_rows {
            lines = BareLines::read(
                &plan,
                &self
                    .execute(context, translate(&plan, Purpose::Running, ""), &plan.scan_filters(), place)
                    .await?
                    .batch,
            )?;
        }
        Ok((plan, survey, lines))
    }

    /// Each select of `sql` already tests `filters`.
    async fn execute(&self, context: &Context, sql: String, filters: &[Filter], place: Place) -> Result<Rows> {
        let sql = expansion::of_own_sql(context, sql, filters, self.range).await?;
        let rows = context.run_sql(&sql, &[], place).await?;
        if rows.truncated {
            return Err(Error::limit(format!(
                "the answer has more than the limit of {} rows: widen the step, group by fewer labels, or raise maxRows",
                context.budget.limits().rows
            )));
        }
        Ok(rows)
    }
}
