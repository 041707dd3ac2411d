//! What the reader adds from the log of the serves' tasks. A fault there takes nothing from the telemetry's answer.

use std::collections::BTreeSet;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::labels::{Filter, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::read::{Selected, Sighting};
use finelog_model::time::TimeRange;
use finelog_store::Table;
use finelog_store::schema::LOG_TABLE;

use crate::log::parsed::Parsing;
use crate::log::{Log, derived};
use crate::reader::StoreReader;
use crate::steps::StepChunk;

/// A larger log is searched only for the jobs that a query names. Most of a hub's lines are not vLLM's.
const MOST_LINES_TO_SEARCH: u64 = 2_000_000;

const STEPS: (&str, Code) = ("scheduler steps", Code::UnreadSteps);
const OTHERS: (&str, Code) = ("status lines and settings", Code::UnsearchedLog);

impl StoreReader {
    /// An error if the table is not Finelog's log.
    pub fn log(&self, table: Table) -> Result<Log> {
        Log::new(table, self.cache.decoding)
    }

    /// The samples of the metrics named `log_*` that the status lines in the table `log` give.
    pub async fn logged_statuses(&self, filters: &[Filter], range: TimeRange, budget: &Budget) -> Result<Selected> {
        let (jobs, mut memory) = (required_values(filters, "job_id"), budget.reservation());
        let mut chunks = Vec::new();
        if let Some(parsing) = self.parsing(OTHERS, jobs.as_ref(), budget).await? {
            chunks = self.in_time(OTHERS, budget, derived::statuses(&parsing, range, &mut memory)).await?;
        }
        chunks.retain(|chunk| range.overlaps(chunk.first, chunk.last) && chunk.series.matches(filters));
        Ok(Selected::from_chunks(chunks, range, memory))
    }

    /// When the settings that the table `log` gives held, as series of the collector's metric for them.
    pub async fn logged_settings(
        &self,
        filters: &[Filter],
        range: TimeRange,
        budget: &Budget,
    ) -> Result<Vec<Sighting>> {
        let jobs = required_values(filters, "job_id");
        let Some(parsing) = self.parsing(OTHERS, jobs.as_ref(), budget).await? else { return Ok(Vec::new()) };
        let mut seen = self.in_time(OTHERS, budget, derived::settings(&parsing, range)).await?;
        seen.retain(|seen| seen.series.matches(filters));
        Ok(seen)
    }

    /// Whether the table `log` has steps of these jobs, which only this process can read.
    pub async fn has_logged_steps(
        &self,
        jobs: Option<&BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
    ) -> Result<bool> {
        let Some(parsing) = self.parsing(STEPS, jobs, budget).await? else { return Ok(false) };
        match parsing.has_steps(range).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => Ok(true),
            outcome => self.or_warn(STEPS, outcome),
        }
    }

    pub(crate) async fn logged_steps(
        &self,
        jobs: Option<&BTreeSet<String>>,
        range: TimeRange,
        budget: &Budget,
        memory: &mut Reservation,
    ) -> Result<Vec<StepChunk>> {
        let Some(parsing) = self.parsing(STEPS, jobs, budget).await? else { return Ok(Vec::new()) };
        self.in_time(STEPS, budget, derived::steps(&parsing, range, memory)).await
    }

    async fn parsing<'a>(
        &'a self,
        sought: (&str, Code),
        jobs: Option<&'a BTreeSet<String>>,
        budget: &'a Budget,
    ) -> Result<Option<Parsing<'a>>> {
        if self.snapshot().has_chosen() {
            return Ok(None);
        }
        let table = self.or_warn(sought, self.snapshot().optional_table(LOG_TABLE, budget).await)?;
        // A table of the user's own may have this name.
        let Some(log) = table.and_then(|table| self.log(table).ok()) else { return Ok(None) };
        if jobs.is_none() && log.table().rows().await? > MOST_LINES_TO_SEARCH {
            let text = format!(
                "Any {} that are only in the log are left out, since it is too large to search for every job: filter by job_id.",
                sought.0
            );
            self.snapshot().note(Notice::new(sought.1, text));
            return Ok(None);
        }
        Ok(Some(Parsing { log, jobs, cache: &self.cache, budget }))
    }

    /// A slow log must leave time for the telemetry's own answer.
    async fn in_time<T: Default>(
        &self,
        sought: (&str, Code),
        budget: &Budget,
        search: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Ok(outcome) = tokio::time::timeout(budget.time_left() / 2, search).await else {
            let text = format!("Any {} in the log are missing, since it took too long to search.", sought.0);
            self.snapshot().note(Notice::new(Code::UnreadTable, text));
            return Ok(T::default());
        };
        self.or_warn(sought, outcome)
    }

    fn or_warn<T: Default>(&self, sought: (&str, Code), outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error)
                if matches!(error.kind(), ErrorKind::Source | ErrorKind::Invalid)
                    || (error.kind() == ErrorKind::TooLarge && sought != STEPS) =>
            {
                let text = format!("Any {} in the log are missing, since it cannot be read: {error}.", sought.0);
                self.snapshot().note(Notice::new(Code::UnreadTable, text));
                Ok(T::default())
            }
            outcome => outcome,
        }
    }
}
