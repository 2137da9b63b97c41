//! A container's log as its runtime writes it: `TIME STREAM F|P TEXT`, where `P` marks a part of a
//! longer line.

use super::{LONGEST_LINE, Reader, TooMuch};

/// Reads such a log, over any number of files.
pub struct ContainerLog {
    /// What it has found.
    pub reader: Reader,
    record: Vec<u8>,
    /// The parts so far, of stdout and of stderr.
    lines: [Vec<u8>; 2],
}

impl ContainerLog {
    /// `room` is that of [`Reader::new`].
    pub fn new(room: usize) -> Self {
        Self {
            reader: Reader::new(room),
            record: Vec::new(),
            lines: Default::default(),
        }
    }

    /// Reads on. `bytes` may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), TooMuch> {
        let (mut start, mut outcome) = (0, Ok(()));
        for end in memchr::memchr_iter(b'\n', bytes) {
            let mut record = std::mem::take(&mut self.record);
            record.extend_from_slice(&bytes[start..end]);
            outcome = outcome.and(self.read(&record));
            record.clear();
            (self.record, start) = (record, end + 1);
        }
        keep(&mut self.record, &bytes[start..]);
        outcome
    }

    fn read(&mut self, record: &[u8]) -> Result<(), TooMuch> {
        let mut fields = record.splitn(4, |&byte| byte == b' ').skip(1);
        let (Some(stream), Some(tags), text) = (fields.next(), fields.next(), fields.next()) else {
            return Ok(());
        };
        let line = &mut self.lines[usize::from(stream == b"stderr")];
        keep(line, text.unwrap_or_default());
        if tags.starts_with(b"P") {
            return Ok(());
        }
        line.push(b'\n');
        let outcome = self.reader.feed(line);
        self.reader
            .date(|| seconds(record.split(|&byte| byte == b' ').next()?));
        line.clear();
        outcome
    }
}

/// A progress bar is one endless line, and a message would be at its end.
pub(super) fn keep(line: &mut Vec<u8>, more: &[u8]) {
    line.extend_from_slice(more);
    if line.len() > 2 * LONGEST_LINE {
        line.drain(..line.len() - LONGEST_LINE);
    }
}

/// From the form of RFC 3339 to seconds since 1970.
fn seconds(time: &[u8]) -> Option<i64> {
    Some(
        str::from_utf8(time)
            .ok()?
            .parse::<jiff::Timestamp>()
            .ok()?
            .as_second(),
    )
}
