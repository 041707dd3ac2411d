//! Moves the position in a syntax error from the SQL that was parsed back to the SQL that the user wrote.

use std::ops::Range;

use finelog_model::error::Error;

/// The parser gives a position only as text, at the end of its message: `at Line: 2, Column: 7`.
const LINE: &str = " at Line: ";
const COLUMN: &str = ", Column: ";

/// `parsed` is `written` with `replacements` spliced in. A position inside a replacement becomes that of its start.
pub fn in_written_sql(error: Error, written: &str, replacements: &[(Range<usize>, String)], parsed: &str) -> Error {
    let message = error.to_string();
    let moved = || {
        let (start, position) = message.rsplit_once(LINE)?;
        let (line, rest) = position.split_once(COLUMN)?;
        let (column, end) = rest.split_at(rest.find(|digit: char| !digit.is_ascii_digit()).unwrap_or(rest.len()));
        let offset = offset_of(parsed, line.parse().ok()?, column.parse().ok()?)?;
        let before = written.get(..written_offset(offset, replacements))?;
        let (line, column) = (before.split('\n').count(), before.rsplit('\n').next()?.chars().count() + 1);
        Some(format!("{start}{LINE}{line}{COLUMN}{column}{end}"))
    };
    moved().map_or(error.clone(), |message| Error::new(error.kind(), message))
}

/// Lines and columns count characters from 1.
fn offset_of(sql: &str, line: usize, column: usize) -> Option<usize> {
    let start: usize = sql.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    Some(start + sql.get(start..)?.char_indices().nth(column.checked_sub(1)?)?.0)
}

fn written_offset(mut offset: usize, replacements: &[(Range<usize>, String)]) -> usize {
    for (range, replacement) in replacements {
        if offset < range.start + replacement.len() {
            return offset.min(range.start);
        }
        offset = offset - replacement.len() + range.len();
    }
    offset
}
