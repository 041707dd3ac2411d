//! Reads the rows of one of msServiceProfiler's CSV files by the names of their columns.

use chrono::{Local, NaiveDateTime};
use csv::{ReaderBuilder, StringRecord, Trim};
use finelog_model::error::{Error, Result};
use finelog_model::time::Epoch;

use super::saved::Found;
use crate::log_clock::in_zone;
use finelog_vllm::log::text::excerpt;

/// The columns that can hold a row's time, the best first. Only some tables have an epoch, and all must agree.
const TIME_COLUMNS: [&str; 5] = ["start_datetime", "start_time", "start_time(ms)", "timestamp(ms)", "timestamp"];

/// The profiler puts a colon before the microseconds. The second is what a spreadsheet or pandas makes of that.
const TIME_FORMATS: [&str; 3] = ["%Y-%m-%d %H:%M:%S:%6f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f"];

const NO_VALUE: [&str; 6] = ["", "<NA>", "N/A", "nan", "NaN", "None"];

/// How many lines, such as a title, may stand above the header.
const LINES_ABOVE_HEADER: usize = 10;

pub struct Table<'a> {
    columns: Vec<String>,
    delimiter: u8,
    lines_above: u64,
    /// From the header on.
    text: &'a str,
}

pub struct Record<'a> {
    columns: &'a [String],
    cells: &'a StringRecord,
}

impl<'a> Table<'a> {
    /// The table under the first line of `text` that names a column of times and another.
    pub fn find(mut text: &'a str) -> Option<Self> {
        for lines_above in 0..=LINES_ABOVE_HEADER as u64 {
            let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
            for delimiter in *b",;\t" {
                let header = reader(delimiter).from_reader(line.as_bytes()).into_records().next();
                let columns: Vec<String> = header.iter().flatten().flatten().map(str::to_lowercase).collect();
                if columns.len() > 1 && columns.iter().any(|name| TIME_COLUMNS.contains(&name.as_str())) {
                    return Some(Self { columns, delimiter, lines_above, text });
                }
            }
            text = rest;
        }
        None
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| name == column)
    }

    /// What `read` makes of each row. A row that it refuses, or that has too few or too many cells, counts as damaged.
    pub fn read<T>(&self, found: &mut Found, mut read: impl FnMut(&Record<'_>) -> Result<T>) -> Vec<T> {
        let mut items = Vec::new();
        // The text is valid and rows may differ in length, so the reader has no error to give.
        for cells in reader(self.delimiter).from_reader(self.text.as_bytes()).into_records().flatten().skip(1) {
            if cells.iter().all(str::is_empty) {
                continue;
            }
            let (count, wanted) = (cells.len(), self.columns.len());
            let outcome = match count < wanted || cells.iter().skip(wanted).any(|cell| !cell.is_empty()) {
                true => Err(Error::invalid(format!("the row has {count} cells, but the header has {wanted}"))),
                false => read(&Record { columns: &self.columns, cells: &cells }),
            };
            match outcome {
                Ok(item) => items.push(item),
                Err(error) => {
                    let line = self.lines_above + cells.position().map_or(0, csv::Position::line);
                    found.damaged(|| format!("line {line}"), error);
                }
            }
        }
        items
    }
}

fn reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder
}

impl Record<'_> {
    pub fn text(&self, column: &str) -> Option<&str> {
        let cell = self.cells.get(self.columns.iter().position(|name| name == column)?)?;
        (!NO_VALUE.contains(&cell)).then_some(cell)
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let parse = |cell: &str| {
            let number = cell.parse().ok().and_then(super::amount);
            number.ok_or_else(|| Error::invalid(format!("{column} is {}: write a number like 1234.5", excerpt(cell))))
        };
        self.text(column).map(parse).transpose()
    }

    /// A number that must be whole. So `1.234` is refused where it was meant as 1234.
    pub fn count(&self, column: &str) -> Result<Option<u64>> {
        match self.number(column)? {
            Some(number) if number.fract() != 0.0 => {
                Err(Error::invalid(format!("{column} is {number}, which is not a whole number")))
            }
            number => Ok(number.map(|number| number as u64)),
        }
    }

    pub fn time_ms(&self) -> Result<Option<i64>> {
        let Some(cell) = TIME_COLUMNS.iter().find_map(|column| self.text(column)) else { return Ok(None) };
        let written = TIME_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(cell, format).ok());
        let ms = written.map(|written| in_zone(&Local, written, None));
        let ms = ms.or_else(|| Some(Epoch::recognise(cell.parse().ok()?)?.ms)).ok_or_else(|| {
            Error::invalid(format!("{} is not a time: write it like 2026-07-28 16:00:00:123456", excerpt(cell)))
        })?;
        super::plausible(ms as f64).map(Some)
    }
}
