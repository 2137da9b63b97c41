//! Takes a log's lines out of the JSON in which Docker, Fluent Bit, Loki and the clouds export them.

mod order;

use std::io::{BufRead, Read};

use jiff::Timestamp;
use serde_json::Value;

use super::is_relevant;

/// Where a record has its line, and its time.
const TEXT_KEYS: [&str; 8] = [
    "log",
    "line",
    "message",
    "textpayload",
    "msg",
    "logmessage",
    "logentry",
    "body",
];
const TIME_KEYS: [&str; 5] = ["time", "timestamp", "@timestamp", "timegenerated", "date"];
/// Of a line in a plain log, and of all that are kept of one file, in bytes.
const LONGEST_LINE: u64 = 1 << 20;
const MAX_KEPT: usize = 2 << 30;

/// Of JSON that must be read whole, in bytes.
pub const MAX_DOCUMENT: u64 = 256 << 20;

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// Its bytes cannot be had.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is broken JSON.
    #[error("the log starts as JSON, but the rest is not valid JSON")]
    Json(#[from] serde_json::Error),
    /// It is CSV.
    #[error("the log's lines are inside CSV; export it as JSON or as plain text")]
    Csv,
    /// It is past a limit.
    #[error("it is one JSON document of more than {} MiB, or has more than {} GiB of lines that matter", MAX_DOCUMENT >> 20, MAX_KEPT >> 30)]
    TooLarge,
}

type Result<T> = std::result::Result<T, ExportError>;

/// What a file holds.
pub enum Content {
    /// Only those that a reader may keep anything of, the oldest first.
    Lines(Vec<Line>),
    /// A dump of PyTorch's Flight Recorder.
    Dump(Value),
}

/// One line of a log.
pub struct Line {
    /// With its end, unless the file is cut there.
    pub text: Vec<u8>,
    /// When it was printed.
    pub time: Option<Timestamp>,
}

#[derive(Default)]
struct Lines {
    kept: Vec<Line>,
    bytes: usize,
}

/// `start` is the first bytes of `input`.
pub fn read(start: &[u8], input: impl BufRead) -> Result<Content> {
    let mut lines = Lines::default();
    if is_document(start) {
        let mut bytes = Vec::new();
        if input.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT {
            return Err(ExportError::TooLarge);
        }
        for json in serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>() {
            match json? {
                json if json.get("pg_config").is_some() => return Ok(Content::Dump(json)),
                json => lines.add_json(&json, None)?,
            }
        }
    } else {
        lines.add_text(input)?;
        let is_quoted = |line: &Line| {
            line.text
                .windows(2)
                .any(|two| two == b",\"" || two == b";\"")
        };
        if has_csv_header(start) && lines.kept.iter().any(is_quoted) {
            return Err(ExportError::Csv);
        }
    }
    Ok(Content::Lines(order::oldest_first(lines.kept)))
}

/// JSON that is not one record on each line. A plain log may start with a bracket too.
fn is_document(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let first = start
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    match serde_json::from_slice::<Value>(first) {
        Ok(json) => json.get("pg_config").is_some(),
        Err(error) => {
            error.is_eof()
                && !first.is_empty()
                && serde_json::from_slice::<Value>(start).map_or_else(|it| it.is_eof(), |_| true)
        }
    }
}

fn has_csv_header(start: &[u8]) -> bool {
    let header = String::from_utf8_lossy(start).to_lowercase();
    header.lines().take(8).any(|line| {
        let mut columns = line
            .split([',', ';'])
            .map(|it| it.trim_matches(['"', '@', ' ']));
        line.contains([',', ';']) && columns.any(|column| TEXT_KEYS.contains(&column))
    })
}

impl Lines {
    fn add_text(&mut self, mut input: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        while input
            .by_ref()
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)?
            > 0
        {
            // Fluent Bit puts a tag and a time before the record.
            let brace = line
                .iter()
                .position(|&byte| byte == b'{')
                .filter(|&at| line[at..].starts_with(b"{\""));
            let mut records = brace.into_iter().flat_map(|at| {
                serde_json::Deserializer::from_slice(&line[at..])
                    .into_iter::<Value>()
                    .map_while(|json| json.ok())
            });
            let before = self.kept.len();
            // One field of a document that does not start the file.
            if let field @ [b'"', ..] = line.trim_ascii()
                && field.windows(3).any(|it| it == b"\": ")
            {
                let object = [b"{", field.strip_suffix(b",").unwrap_or(field), b"}"].concat();
                serde_json::from_slice(&object)
                    .into_iter()
                    .try_for_each(|json| self.add_json(&json, None))?;
            }
            records.try_for_each(|json| self.add_json(&json, None))?;
            if self.kept.len() == before {
                let first_word = line
                    .split(u8::is_ascii_whitespace)
                    .next()
                    .unwrap_or_default();
                self.add(&line, || str::from_utf8(first_word).ok()?.parse().ok())?;
            }
            line.clear();
        }
        Ok(())
    }

    /// `time` is that of the record around it.
    fn add_json(&mut self, json: &Value, time: Option<Timestamp>) -> Result<()> {
        match json {
            Value::Object(fields) => {
                let field = |keys: &[&str]| {
                    let mut named = fields
                        .iter()
                        .filter(|(key, _)| keys.contains(&&*key.to_lowercase()));
                    named
                        .find(|(_, value)| value.is_string() || value.is_number())
                        .map(|(_, value)| value)
                };
                let time = field(&TIME_KEYS).and_then(time_of).or(time);
                match field(&TEXT_KEYS).and_then(Value::as_str) {
                    Some(text) => self.add_record(text, time),
                    None => fields
                        .values()
                        .try_for_each(|value| self.add_json(value, time)),
                }
            }
            // Loki's values are a time in nanoseconds and a line.
            Value::Array(items) => match &items[..] {
                [own, Value::String(text), ..] if time_of(own).is_some() => {
                    self.add_record(text, time_of(own))
                }
                _ => items.iter().try_for_each(|item| self.add_json(item, time)),
            },
            _ => Ok(()),
        }
    }

    /// A collector may store the runtime's own record as its line.
    fn add_record(&mut self, text: &str, time: Option<Timestamp>) -> Result<()> {
        match serde_json::from_str::<Value>(text) {
            Ok(json) if json.is_object() => self.add_json(&json, time),
            _ => text
                .lines()
                .try_for_each(|line| self.add(format!("{line}\n").as_bytes(), || time)),
        }
    }

    fn add(&mut self, text: &[u8], time: impl FnOnce() -> Option<Timestamp>) -> Result<()> {
        if text.split(|&byte| byte == b'\r').any(is_relevant) {
            self.bytes += text.len();
            (self.bytes <= MAX_KEPT)
                .then_some(())
                .ok_or(ExportError::TooLarge)?;
            self.kept.push(Line {
                text: text.to_vec(),
                time: time(),
            });
        }
        Ok(())
    }
}

/// A number counts seconds, milliseconds, microseconds or nanoseconds since 1970, as its size shows.
fn time_of(value: &Value) -> Option<Timestamp> {
    let Some(mut number) = value.as_f64().or_else(|| value.as_str()?.parse().ok()) else {
        return value.as_str()?.parse().ok();
    };
    for _ in 0..3 {
        number /= if number > 1e11 { 1e3 } else { 1.0 };
    }
    Timestamp::from_microsecond((number * 1e6) as i64)
        .ok()
        .filter(|_| number > 1e9)
}
