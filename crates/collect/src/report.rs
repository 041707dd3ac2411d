//! Messages for the person who runs a collection or an import.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use finelog_model::sync::lock;

/// A kind of trouble that many files of one import can have alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    AbsurdTime,
    ChangedLabel,
    ConflictingSample,
    DeduplicatedLines,
    ForeignLine,
    MalformedStatus,
    MalformedStep,
    MetricsInLog,
    MixedServes,
    NoContent,
    NoStartTimes,
    NoVllmMetrics,
    OtherFormat,
    OverlongLine,
    OversizedSample,
    ReservedName,
    ReturningWorker,
    Subdirectory,
    UnfinishedRequests,
    UnusedTime,
    WarmUp,
}

/// The first warning of one kind, and how many more subjects had that flaw.
struct HeldWarning {
    flaw: Flaw,
    text: String,
    latest_subject: Arc<str>,
    more_subjects: u64,
}

/// Passes whole lines to whatever shows them.
#[derive(Clone)]
pub struct Reporter {
    show: Arc<dyn Fn(String) + Send + Sync>,
    /// What the messages are about, with its separator.
    subject: Arc<str>,
    /// The warnings that wait for `release`, if this reporter holds them back.
    held: Option<Arc<Mutex<Vec<HeldWarning>>>>,
}

impl Reporter {
    pub fn new(show: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { show: Arc::new(show), subject: "".into(), held: None }
    }

    /// A reporter whose messages name `subject`.
    pub fn about(&self, subject: impl Display) -> Self {
        Self { subject: format!("{subject}: ").into(), ..self.clone() }
    }

    /// A reporter that holds back warnings of flaws, so that `release` can give one for each kind.
    pub fn holding(&self) -> Self {
        Self { held: Some(Arc::default()), ..self.clone() }
    }

    pub fn warn_of(&self, flaw: Flaw, message: impl Display) {
        let Some(held) = &self.held else { return self.warn(message) };
        let mut held = lock(held);
        let subject = Arc::clone(&self.subject);
        match held.iter_mut().find(|warning| warning.flaw == flaw) {
            Some(warning) => {
                warning.more_subjects += u64::from(warning.latest_subject != subject);
                warning.latest_subject = subject;
            }
            None => {
                let text = format!("warning: {subject}{message}");
                held.push(HeldWarning { flaw, text, latest_subject: subject, more_subjects: 0 });
            }
        }
    }

    /// Shows the warnings that were held back.
    pub fn release(&self) {
        let Some(held) = &self.held else { return };
        let warnings = std::mem::take(&mut *lock(held));
        for HeldWarning { text, more_subjects, .. } in warnings {
            (self.show)(match more_subjects {
                0 => text,
                more => format!("{text} (likewise {})", counted(more, "more file")),
            });
        }
    }

    pub fn note(&self, message: impl Display) {
        (self.show)(format!("{}{message}", self.subject));
    }

    pub fn warn(&self, message: impl Display) {
        (self.show)(format!("warning: {}{message}", self.subject));
    }

    #[cfg(test)]
    pub fn recording() -> (Self, std::sync::mpsc::Receiver<String>) {
        let (sender, messages) = std::sync::mpsc::channel();
        (Self::new(move |message| drop(sender.send(message))), messages)
    }
}

/// A fault that can last. It is reported when it begins, changes or ends, and not at every attempt.
pub struct Trouble {
    reporter: Reporter,
    current: Option<String>,
}

impl Trouble {
    pub fn new(reporter: Reporter) -> Self {
        Self { reporter, current: None }
    }

    pub fn raise(&mut self, message: String) {
        if self.current.as_ref() != Some(&message) {
            self.reporter.warn(&message);
            self.current = Some(message);
        }
    }

    pub fn clear(&mut self, message: &str) {
        if self.current.take().is_some() {
            self.reporter.note(message);
        }
    }
}

/// Writes a count with its noun, as in `1 row` or `12,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
