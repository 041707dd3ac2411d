//! Where rows go: a directory or a Finelog server.

use std::path::Path;
use std::time::Duration;

use finelog_model::error::{Error, Result};
use finelog_store::Access;
use finelog_store::schema::LOG_TABLE;
use itertools::Itertools;
use tokio::task::block_in_place;

use super::address;
use super::directory::{Directory, refuse_to_hide};
use super::ingest::{Ingest, Verdict};
use super::report::{Reporter, Trouble};
use super::row::Row;
use super::stored_lines::StoredLines;

/// The most rows to gather for one write.
pub const ROWS_PER_WRITE: usize = 100_000;

/// The most lines, and about the most bytes, that are looked for among the stored ones at once.
const LINES_PER_WRITE: usize = 10_000;
const LINE_BYTES_PER_WRITE: usize = 8 << 20;

/// One table of a store.
pub struct Destination {
    sink: Sink,
    /// Only the table `log` has this.
    stored: Option<StoredLines>,
}

enum Sink {
    Directory(Directory, Trouble),
    Server(Ingest),
}

/// What became of the rows that one write took.
#[derive(Debug, Default)]
pub struct Receipt {
    pub written: usize,
    /// The number of rows that were skipped because the destination had them already.
    pub repeated: usize,
    /// Rows that the destination will never take, and why.
    pub refused: Option<(usize, Error)>,
}

impl Destination {
    pub async fn open(to: &str, access: &Access, reporter: &Reporter) -> Result<Self> {
        Ok(Self { sink: Sink::open(to, access, reporter).await?, stored: None })
    }

    /// The table `log` of the same store.
    pub fn log(&self, access: &Access, reporter: &Reporter) -> Result<Self> {
        let (sink, source) = match &self.sink {
            Sink::Server(ingest) => (Sink::Server(ingest.clone()), ingest.base().to_owned()),
            Sink::Directory(directory, _) => {
                let root = directory.root()?;
                let sink = Sink::Directory(Directory::of_table(root.join(LOG_TABLE))?, Trouble::new(reporter.clone()));
                (sink, root.to_string_lossy().into_owned())
            }
        };
        Ok(Self { sink, stored: Some(StoredLines::open(&source, access)?) })
    }

    pub fn is_server(&self) -> bool {
        matches!(self.sink, Sink::Server(_))
    }

    /// What a message calls one of its rows.
    pub fn noun(&self) -> &'static str {
        if self.stored.is_some() { "log line" } else { "row" }
    }

    /// Writes at least one of the first `rows`, and removes those from the list. After an error it can be called again.
    pub async fn write(&mut self, rows: &mut Vec<Row>) -> Result<Receipt> {
        let Some(stored) = &self.stored else { return self.sink.write(rows).await };
        let mut bytes = 0;
        let fits = |line: &&Row| {
            bytes += line.text().len();
            bytes <= LINE_BYTES_PER_WRITE
        };
        let count = rows.iter().take(LINES_PER_WRITE).take_while_inclusive(fits).count();
        let mut lines: Vec<Row> = rows.drain(..count).collect();
        let write = async {
            // A server that is busy may answer the next time.
            stored
                .remove_from(&mut lines)
                .await
                .map_err(|error| Error::source(format!("cannot read the log: {error}")))?;
            let repeated = count - lines.len();
            let receipt = if lines.is_empty() { Receipt::default() } else { self.sink.write(&mut lines).await? };
            Ok(Receipt { repeated, ..receipt })
        };
        let outcome = write.await;
        rows.splice(..0, lines);
        outcome
    }
}

impl Sink {
    async fn open(to: &str, access: &Access, reporter: &Reporter) -> Result<Self> {
        if to.contains("://") {
            let advice = "give a directory, or a Finelog server's http(s):// address";
            let url = address::parse_http(to).map_err(|error| Error::invalid(format!("--to: {error}: {advice}")))?;
            return Ingest::new(url, access).map(Self::Server);
        }
        let has_port = to.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if has_port && !to.contains('/') && !Path::new(to).exists() {
            return Err(Error::invalid(format!("--to: write http://{to} for a server, or ./{to} for a directory")));
        }
        refuse_to_hide(Path::new(to)).await?;
        // With SIGXFSZ handled, passing the limit on file sizes is an error like a full disk, and does not end the
        // process.
        drop(tokio::signal::unix::signal(libc::SIGXFSZ.into()).map_err(Error::internal)?);
        Ok(Self::Directory(Directory::open(Path::new(to))?, Trouble::new(reporter.clone())))
    }

    /// Writes at least one of the first `rows`, and removes those from the list. After an error it has removed none,
    /// and can be called again.
    async fn write(&mut self, rows: &mut Vec<Row>) -> Result<Receipt> {
        match self {
            Self::Directory(directory, merge_trouble) => block_in_place(|| {
                let written = directory.append(rows)?;
                match directory.merge() {
                    Ok(()) => merge_trouble.clear("small segments are merged again"),
                    Err(error) => {
                        merge_trouble.raise(format!("small segments stay unmerged, and no row is lost: {error}"))
                    }
                }
                Ok(Receipt { written, repeated: rows.drain(..).len() - written, refused: None })
            }),
            Self::Server(ingest) => Ok(match ingest.post(rows).await? {
                Verdict::Accepted(count) => Receipt { written: rows.drain(..count).len(), ..Receipt::default() },
                Verdict::Refused(count, cause) => {
                    Receipt { refused: Some((rows.drain(..count).len(), cause)), ..Receipt::default() }
                }
            }),
        }
    }
}

/// How long to wait after `failures` writes in a row have failed: 0.25 s, doubling to 8 s.
pub fn retry_delay(failures: u32) -> Duration {
    Duration::from_millis(125 << failures.clamp(1, 6))
}
