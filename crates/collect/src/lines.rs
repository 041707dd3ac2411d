//! Splits bytes, as they arrive, into numbered lines.

/// Longer lines are cut, so that a file without newlines cannot fill the memory. No sample or step is near this long.
pub const MAX_LINE_BYTES: usize = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A line without its ending or a byte-order mark.
#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    /// The line's number, counted from 1.
    pub number: u64,
    pub bytes: &'a [u8],
    /// Whether the line was too long, so that `bytes` is only its end.
    pub overlong: bool,
}

#[derive(Debug, Default)]
pub struct Lines {
    buffer: Vec<u8>,
    /// Where the next line begins in `buffer`.
    start: usize,
    number: u64,
    overlong: bool,
}

impl Lines {
    /// Adds bytes. Take every line before adding more.
    pub fn push(&mut self, bytes: &[u8]) {
        if self.buffer.len() - self.start > MAX_LINE_BYTES {
            // The end is kept, because a log that was truncated under its writer begins with a run of zeros.
            self.start = self.buffer.len() - MAX_LINE_BYTES / 2;
            self.overlong = true;
        }
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// Marks the end of the input, which ends a last line that has no newline.
    pub fn close(&mut self) {
        if self.buffer.last().is_some_and(|last| *last != b'\n') {
            self.buffer.push(b'\n');
        }
    }

    pub fn has_line(&self) -> bool {
        self.buffer[self.start..].contains(&b'\n')
    }

    pub fn next_line(&mut self) -> Option<Line<'_>> {
        let rest = &self.buffer[self.start..];
        let length = rest.iter().position(|byte| *byte == b'\n')?;
        self.start += length + 1;
        self.number += 1;
        let bytes = &rest[..length];
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        // Files that were concatenated have a byte-order mark on later lines too.
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        Some(Line { number: self.number, bytes, overlong: std::mem::take(&mut self.overlong) })
    }
}

/// Calls `each` with every line of a whole text.
#[cfg(test)]
pub fn for_each_line(text: impl AsRef<[u8]>, mut each: impl FnMut(Line<'_>)) {
    let mut lines = Lines::default();
    lines.push(text.as_ref());
    lines.close();
    while let Some(line) = lines.next_line() {
        each(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &[u8], chunk_bytes: usize) -> Vec<(u64, Vec<u8>, bool)> {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        for chunk in text.chunks(chunk_bytes).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => lines.push(chunk),
                None => lines.close(),
            }
            while let Some(line) = lines.next_line() {
                found.push((line.number, line.bytes.to_vec(), line.overlong));
            }
        }
        found
    }

    #[test]
    fn endings_and_marks_go_wherever_the_chunks_are_cut() {
        let text = "\u{feff}a\r\n\né\nlast".as_bytes();
        let expected: Vec<_> = (1..).zip(["a", "", "é", "last"]).map(|(n, line)| (n, line.into(), false)).collect();
        for chunk_bytes in 1..=text.len() {
            assert_eq!(split(text, chunk_bytes), expected);
        }
    }

    #[test]
    fn an_overlong_line_keeps_its_end() {
        let text = [vec![0; 3 * MAX_LINE_BYTES], b"end\nnext\n".to_vec()].concat();
        let found = split(&text, 1 << 16);
        assert!(found[0].2 && found[0].1.ends_with(b"end") && found[0].1.len() < 2 * MAX_LINE_BYTES);
        assert_eq!(found[1], (2, b"next".to_vec(), false));
    }
}
