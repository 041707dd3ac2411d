//! Opens a saved file, plain or gzipped, and tells from its content whether it is a scrape, a log or a file of requests.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

use finelog_model::error::{Error, Result};
use finelog_vllm::spelling::PREFIXES;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::keep::Keep;
use super::lines::{Line, Lines};
use super::requests::saved::{Format, HEAD_BYTES, MAX_FILE_BYTES};
use super::scrape::{Page, PageReader};
use super::series::SeriesPool;
use finelog_vllm::log::ray_replicas::RayReplicas;
use finelog_vllm::log::{Level, iteration, settings_line, status};

/// Enough of a file to tell an archive by.
const START_BYTES: u64 = 512;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// At most this much of a log is kept in memory, from its first settings on, while its replicas' names are looked for.
const MAX_HEAD_BYTES: usize = 4 << 20;

/// How other files begin that people may take for an input, and what to do with each.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (b"PAR1", "this is a Parquet file, which needs no import: give its folder to `query --source`"),
    (b"PK\x03\x04", "this is a zip archive: unpack it first"),
    (b"\x28\xb5\x2f\xfd", "this is compressed with zstd: unpack it first"),
    (b"\xfd7zXZ", "this is compressed with xz: unpack it first"),
    (b"BZh9", "this is compressed with bzip2: unpack it first"),
];

pub enum Content {
    Scrapes(Page),
    Log(LogFile),
    /// The file's bytes, and why they are not all of it.
    Requests(Format, Vec<u8>, Option<Error>),
    /// The file has no metrics and no line that a log is read for, like a log from a quiet hour.
    Nothing,
    /// The file is in a format that is not read. The text says what to do with it.
    Other(&'static str),
}

/// A log that has been read as far as its first step or status line.
pub struct LogFile {
    /// Whether the lines before that look like metrics.
    pub has_metrics: bool,
    /// The replicas that the lines before that name.
    pub replicas: RayReplicas,
    /// The lines that have been read, from the first that gives rows or is kept.
    head: VecDeque<(u64, Vec<u8>, bool)>,
    rest: FileLines,
}

impl LogFile {
    /// Calls `each` with the next line. Returns false at the end of the file.
    pub fn next_line(&mut self, each: impl FnOnce(Line<'_>) -> Result<()>) -> Result<bool> {
        if let Some((number, bytes, overlong)) = self.head.pop_front() {
            return each(Line { number, bytes: &bytes, overlong }).map(|()| true);
        }
        self.rest.next_line()?.map_or(Ok(false), |line| each(line).map(|()| true))
    }
}

/// The file's content and modification time. It is read once, so it can be a pipe.
///
/// If it `keeps_lines`, a log gives all its lines, and one line with a level is enough to make a file a log.
pub fn open(
    path: &Path,
    keep: &Keep,
    keeps_lines: bool,
    pool: &mut SeriesPool,
    progress: &ProgressBar,
) -> Result<(Content, i64)> {
    let file = File::open(path).map_err(cannot_read)?;
    let metadata = file.metadata().map_err(cannot_read)?;
    let modified = metadata.modified().map_err(cannot_read)?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let modified_ms = modified.as_millis() as i64;

    let (start, stream) = unpack(Box::new(progress.wrap_read(file)));
    if let Some(advice) = other_format(&start) {
        return Ok((Content::Other(advice), modified_ms));
    }
    let (head, text) = peek(decode(&start, stream)?, HEAD_BYTES);
    if let Some(format) = Format::of(&head) {
        let (bytes, error) = whole(text);
        return Ok((Content::Requests(format, bytes, error), modified_ms));
    }
    let mut lines = FileLines { text, lines: Lines::default() };
    let (mut reader, mut replicas) = (PageReader::new(keep.clone()), RayReplicas::default());
    // Whether the file is meant as a scrape, so that what is wrong with it is worth an error.
    let (mut meant, mut read_bytes) = (false, 0);
    let (mut head, mut head_bytes, mut is_log, mut has_level) = (VecDeque::new(), 0, false, false);
    while let Some(line) = lines.next_line()? {
        // One such line makes the file a log, since a log's other lines can hold anything, even a page of metrics.
        let text = String::from_utf8_lossy(line.bytes);
        let steps = iteration::parse_line(&text).into_iter().map(|step| step.is_ok());
        let mut are_whole = steps.chain(status::parse_line(&text).map(|(_, status)| status.is_some()));
        is_log = are_whole.any(|is_whole| is_whole || !reader.is_metrics());
        if is_log || head_bytes > 0 || settings_line::parse_line(&text).is_some() {
            head_bytes += line.bytes.len() + 1;
        }
        if keeps_lines || head_bytes > 0 {
            head.push_back((line.number, line.bytes.to_vec(), line.overlong));
        }
        has_level |= keeps_lines && Level::in_line(&text).is_some();
        if is_log || head_bytes > MAX_HEAD_BYTES {
            break;
        }
        let starts_with = |start: &str| line.bytes.starts_with(start.as_bytes());
        meant |= (line.number == 1 && (starts_with("<") || starts_with("# HELP ")))
            || PREFIXES.iter().any(|prefix| starts_with(prefix));
        replicas.read(&text);
        read_bytes += line.bytes.len();
        reader.read(line);
        if has_level && read_bytes > MAX_HEAD_BYTES && !reader.is_metrics() {
            break;
        }
    }
    // Settings alone make a log only of a file that has no metrics.
    if is_log || head_bytes > MAX_HEAD_BYTES || ((head_bytes > 0 || has_level) && !reader.is_metrics()) {
        let log = LogFile { has_metrics: reader.is_metrics(), replicas, head, rest: lines };
        return Ok((Content::Log(log), modified_ms));
    }
    meant |= reader.is_metrics() || reader.has_asked();
    let content = if meant { Content::Scrapes(reader.finish(pool)?) } else { Content::Nothing };
    Ok((content, modified_ms))
}

type Stream = Box<dyn Read + Send>;

struct FileLines {
    text: Stream,
    lines: Lines,
}

impl FileLines {
    fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        while !self.lines.has_line() {
            let mut chunk = Vec::with_capacity(1 << 16);
            if self.text.by_ref().take(1 << 16).read_to_end(&mut chunk).map_err(cannot_read)? == 0 {
                self.lines.close();
                break;
            }
            self.lines.push(&chunk);
        }
        Ok(self.lines.next_line())
    }
}

/// Unpacks the stream if it is gzipped. Returns its first bytes, and a stream that still begins with them.
fn unpack(stream: Stream) -> (Vec<u8>, Stream) {
    match peek(stream, START_BYTES) {
        (start, stream) if start.starts_with(GZIP_MAGIC) => peek(Box::new(MultiGzDecoder::new(stream)), START_BYTES),
        plain => plain,
    }
}

/// After an error, it gives the whole lines before it.
fn whole(stream: Stream) -> (Vec<u8>, Option<Error>) {
    let mut bytes = Vec::new();
    match stream.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            let text = format!("it is over the limit of {} GiB when unpacked: split it", MAX_FILE_BYTES >> 30);
            (Vec::new(), Some(Error::limit(text)))
        }
        Ok(_) => (bytes, None),
        Err(cause) => {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
            (bytes, Some(cannot_read(cause)))
        }
    }
}

fn other_format(start: &[u8]) -> Option<&'static str> {
    if start.get(257..262) == Some(b"ustar") {
        return Some("this is a tar archive: unpack it first");
    }
    OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, advice)| *advice)
}

/// Converts the stream that begins with `start`, so that it reads as UTF-8 text.
fn decode(start: &[u8], mut stream: Stream) -> Result<Stream> {
    // PowerShell's `>` writes UTF-16.
    let unit = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(stream),
    };
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map_err(cannot_read)?;
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

/// Returns the stream's first bytes, and a stream that still begins with them. An error keeps its place after them.
fn peek(mut stream: Stream, length: u64) -> (Vec<u8>, Stream) {
    let mut start = Vec::new();
    if let Err(error) = stream.by_ref().take(length).read_to_end(&mut start) {
        stream = Box::new(Failing(error));
    }
    (start.clone(), Box::new(Cursor::new(start).chain(stream)))
}

struct Failing(io::Error);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0.kind(), self.0.to_string()))
    }
}

fn cannot_read(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
            Error::source(format!("the gzip file is cut short or damaged: {cause}"))
        }
        _ => Error::source(format!("cannot read it: {cause}")),
    }
}
