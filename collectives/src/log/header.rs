//! Finds the library's messages in a line: `HOST:PID:THREAD [DEVICE] NCCL INFO TEXT`.
//!
//! Launchers put anything before that. Buffered output tears a message at any byte, and puts
//! another one, or the application's text, right behind the cut.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::cursor::decimal;

const MARK: &str = "] NCCL INFO ";
const ESCAPE: u8 = 0x1b;
const LONGEST_HOST: usize = 255;

static MARKS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MARK));

#[derive(Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Near a tear it may have lost its start, or have gained the end of other text.
    pub host: &'a [u8],
    pub pid: u32,
    pub thread: u32,
    pub device: u32,
}

/// The line's last message. Any before it are torn.
pub fn split(line: &[u8]) -> Option<(Header<'_>, &[u8])> {
    let mark = MARKS.find_iter(line).last()?;
    let text = &line[mark + MARK.len()..];
    let colourless = memchr::memchr(ESCAPE, text).map_or(text, |end| &text[..end]);
    Some((header(&line[..mark])?, colourless.trim_ascii_end()))
}

/// A warning has its source file between the header and `NCCL WARN`.
pub fn of_warning(line: &[u8]) -> Option<Header<'_>> {
    let before = &line[..memchr::memmem::find(line, b" NCCL WARN ")?];
    header(&before[..memchr::memmem::rfind(before, b"]")?])
}

/// `before` ends with the device's number.
fn header(mut before: &[u8]) -> Option<Header<'_>> {
    let mut number_after = |separator: &str| {
        let digits = take_last(&mut before, |byte| byte.is_ascii_digit());
        before = before.strip_suffix(separator.as_bytes())?;
        decimal(digits)
    };
    let (device, thread, pid) = (number_after(" [")?, number_after(":")?, number_after(":")?);
    let mut host = take_last(&mut before, |byte| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
    });
    take_last(&mut before, |byte| byte.is_ascii_digit() || byte == b';');
    if before.ends_with(&[ESCAPE, b'[']) {
        host = &host[memchr::memchr(b'm', host)? + 1..];
    }
    let header = Header {
        host,
        pid,
        thread,
        device,
    };
    (1..=LONGEST_HOST).contains(&host.len()).then_some(header)
}

fn take_last<'a>(bytes: &mut &'a [u8], belongs: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = bytes
        .iter()
        .rev()
        .take_while(|&&byte| belongs(byte))
        .count();
    let (rest, taken) = bytes.split_at(bytes.len() - length);
    *bytes = rest;
    taken
}
