//! Messages for the person who runs a collection or an import.

use std::fmt::Display;
use std::sync::Arc;

/// Passes whole lines to whatever shows them.
#[derive(Clone)]
pub struct Reporter {
    show: Arc<dyn Fn(String) + Send + Sync>,
    /// What the messages are about, with its separator.
    subject: Arc<str>,
}

impl Reporter {
    pub fn new(show: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { show: Arc::new(show), subject: "".into() }
    }

    /// A reporter whose messages name `subject`.
    pub fn about(&self, subject: impl Display) -> Self {
        Self { show: Arc::clone(&self.show), subject: format!("{subject}: ").into() }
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
