//! Computes several metric queries for one answer, on one step.

use finelog_metric::{MetricQuery, Purpose, translate};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::notice::Notice;
use finelog_model::time::{Step, TimeRange};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::context::Context;
use crate::metric_query::{Evaluated, Question, Widening};

/// How many of the queries are computed at once.
const CONCURRENT_QUERIES: usize = 4;

pub struct Together {
    /// In the order of the queries.
    pub answers: Vec<Evaluated>,
    /// The widest step that any of them needs.
    pub step: Step,
}

impl Together {
    /// Each query comes with what an error should call it.
    pub async fn evaluate(
        context: &Context,
        queries: &[(String, MetricQuery)],
        range: TimeRange,
        step: Step,
    ) -> Result<Self> {
        let evaluate_all = |at_once| {
            let each = queries.iter().map(|query| evaluate(context, query, range, step, Widening::ToCadence));
            stream::iter(each.map(FutureExt::boxed).collect_vec()).buffered(at_once).try_collect::<Vec<Evaluated>>()
        };
        let mut answers = match evaluate_all(CONCURRENT_QUERIES).await {
            // Their samples may fit one query after another.
            Err(error) if error.kind() == ErrorKind::TooLarge && queries.len() > 1 => evaluate_all(1).await,
            answers => answers,
        }?;
        let shared = answers.iter().filter_map(|answer| answer.plan.step).max().unwrap_or(step);
        for (answer, query) in answers.iter_mut().zip(queries) {
            if answer.plan.step.is_some_and(|own| own != shared) {
                *answer = evaluate(context, query, range, shared, Widening::Never).await?;
            }
        }
        Ok(Self { answers, step: shared })
    }

    /// For queries that need no name but their metric's.
    pub async fn of(
        context: &Context,
        queries: impl IntoIterator<Item = MetricQuery>,
        range: TimeRange,
        step: Step,
    ) -> Result<Self> {
        let queries = queries.into_iter().map(|query| (query.metric.clone(), query)).collect_vec();
        Self::evaluate(context, &queries, range, step).await
    }

    /// The notices of all the answers, each text once.
    pub fn notices(&self) -> Vec<Notice> {
        // The answers may be combined in any way, so a notice about some of their groups is about the whole.
        let notices = self.answers.iter().flat_map(|answer| &answer.notices).unique_by(|notice| &notice.text);
        notices.map(|notice| Notice::new(notice.code, &notice.text)).collect()
    }

    /// The SQL of each answer, for the inspector.
    pub fn sql(&self) -> String {
        self.answers.iter().map(|answer| translate(&answer.plan, Purpose::Reading, "")).join(";\n\n")
    }
}

async fn evaluate(
    context: &Context,
    (name, query): &(String, MetricQuery),
    range: TimeRange,
    step: Step,
    widening: Widening,
) -> Result<Evaluated> {
    let evaluated = async { Question::new(context, query, range, step, widening)?.evaluate(context).await };
    evaluated.await.map_err(|error| error.within(name))
}
