//! The sentences that come with an answer, and say what is doubtful or left out.

use std::collections::BTreeSet;

use itertools::Itertools;

/// How many series a notice names. It counts the rest.
const NAMED: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub code: Code,
    pub text: String,
    /// The labels of each group of lines that it is about. Without any, it is about the whole answer.
    pub groups: BTreeSet<Vec<(String, String)>>,
}

/// What a notice says. Code reacts to this, and never to the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// The selection has no samples in the range.
    NoSamples,
    /// It has samples, but they give no value.
    NothingToCount,

    /// Histograms with different bounds were merged on those they share.
    MixedBounds,
    QuantileInFirstBucket,
    QuantileBeyondBuckets,
    /// The threshold of a share lies between two bounds.
    InterpolatedShare,
    StepWidened,
    SkippedScrapes,
    /// A counter was reset, and the function leaves out the work done just after that.
    PassedReset,
    /// A gauge has no samples for longer than the lookback.
    Outage,
    /// A diagnosis could not check or explain something.
    NotChecked,
    /// A diagnosis judged in windows that can hide a short spell.
    CoarseWindows,
    /// Each point stands for several scheduler steps.
    Thinned,
    /// A comparison lacks one of its serves, or the start of one.
    Uneven,
    /// Numbers come from the log's status lines, for want of scrapes.
    FromLog,
    /// Numbers come from single requests.
    Exact,
    /// There are single requests, but they do not cover the selection.
    NotExact,
    /// The answer is that of whole nodes or whole tasks, which hold more than the selection.
    Wider,
    /// There are more lines of a log than were asked for, or a line is longer than is shown.
    CutLog,
    /// The log is too large to search for status lines and settings, unless a job is named.
    UnsearchedLog,
    /// The SQL gave the text itself.
    FromSql,
    /// One of the infos that PromQL defines.
    PromqlInfo,

    ChangingLabel,
    /// One series holds the samples of two processes, or of two stretches of time.
    Interleaved,
    EstimatedSum,
    /// Prefill and decode replicas both count each request.
    CountedTwice,
    /// The values of an info metric are no measurement.
    InfoMetric,
    UnusedField,
    /// A filter says nothing about the rows that were read.
    UnappliedFilter,
    /// Scheduler steps in the log are left out.
    UnreadSteps,
    /// The status lines of some tasks in the log are left out, since they may have been collected under other names.
    UnmatchedTasks,
    /// An answer from single requests lacks some of them.
    PartOfRequests,
    /// The source holds Parquet files that belong to no table.
    UnreadFiles,
    /// A table that may hold serves cannot be read.
    UnreadTable,
    /// Rows have times at which no serve can have run.
    AbsurdTimes,
    /// One of the warnings that PromQL defines.
    PromqlWarning,
    /// A window of PromQL is too short to always hold two samples.
    ShortWindow,

    /// Series that store the metric in another form are left out.
    OtherForm,
    /// Producers whose scrapes are incomplete are left out.
    CutScrapes,
    RowLimit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Info,
    /// Says why an answer is empty.
    Empty,
    Warning,
    /// Something is missing from the answer, so an alert must not act on the lines concerned.
    Partial,
}

impl Notice {
    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Self { code, text: text.into(), groups: BTreeSet::new() }
    }

    /// Ends the text with the first few of the series that the notice is about. Empty names are left out.
    pub fn naming(mut self, series: impl IntoIterator<Item = String>) -> Self {
        let names: BTreeSet<String> = series.into_iter().filter(|name| !name.is_empty()).collect();
        let first = names.iter().take(NAMED).join(", ");
        match names.len() {
            0 => {}
            1..=NAMED => self.text += &format!(" Concerns {first}."),
            all => self.text += &format!(" Concerns {first} and {} more.", all - NAMED),
        }
        self
    }

    pub fn severity(&self) -> Severity {
        use Code::*;
        match self.code {
            NoSamples | NothingToCount => Severity::Empty,
            MixedBounds
            | QuantileInFirstBucket
            | QuantileBeyondBuckets
            | InterpolatedShare
            | StepWidened
            | SkippedScrapes
            | PassedReset
            | Outage
            | NotChecked
            | CoarseWindows
            | Thinned
            | Uneven
            | FromLog
            | Exact
            | NotExact
            | Wider
            | CutLog
            | UnsearchedLog
            | FromSql
            | PromqlInfo => Severity::Info,
            ChangingLabel | Interleaved | EstimatedSum | CountedTwice | InfoMetric | UnusedField | UnreadFiles
            | UnreadTable | AbsurdTimes | PartOfRequests | UnappliedFilter | UnreadSteps | UnmatchedTasks
            | PromqlWarning | ShortWindow => Severity::Warning,
            OtherForm | CutScrapes | RowLimit => Severity::Partial,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_names_three_series_and_counts_the_rest() {
        let text =
            |names: &[&str]| Notice::new(Code::Outage, "Gone.").naming(names.iter().map(ToString::to_string)).text;
        assert_eq!(text(&[""]), "Gone.");
        assert_eq!(text(&["b", "a", "b"]), "Gone. Concerns a, b.");
        assert_eq!(text(&["e", "d", "c", "b", "a"]), "Gone. Concerns a, b, c and 2 more.");
    }
}
