//! The one error type: a message for a person, and the kind of fault for the code that reacts.

/// Who or what is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The query, a flag or a setting.
    Invalid,
    /// The store, a file or a server.
    Source,
    /// A listed file was removed or replaced, so listing again may succeed.
    Vanished,
    /// One of our limits.
    Limit,
    /// The time limit, or a cancellation.
    Timeout,
    /// Too much for a Finelog server or for this process, so a smaller request, or workers, may succeed.
    TooLarge,
    /// The running requests together need too much memory, so the same request may succeed later.
    Crowded,
    /// A bug.
    Internal,
}

/// Says what was wrong, where, and what to do.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn source(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Source, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub fn out_of_memory(limit_bytes: usize) -> Self {
        let message = format!(
            "the query needs more than the memory limit of {} MiB: narrow the time range, filter by name and job, or raise memoryMiB",
            limit_bytes >> 20
        );
        Self::new(ErrorKind::TooLarge, message)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {cause}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place of the fault before the message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::internal(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}
