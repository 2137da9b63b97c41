//! Standard output and error, either of which may be a pipe that has closed.

use std::io::{self, ErrorKind, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use topo_topology::{Severity, printable};

pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn tell(line: &str) {
    // There is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn warn(message: &str) {
    tell(&format!("warning: {message}"));
}

pub fn error(message: &str) {
    tell(&format!("error: {message}"));
}

pub fn colour_of(severity: Severity) -> AnsiColor {
    match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Info => AnsiColor::Cyan,
    }
}

/// Colour never carries a meaning that the text lacks.
pub fn paint(colour: AnsiColor, text: &str) -> String {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let style = match io::stdout().is_terminal() && !is_refused {
        true => colour.on_default(),
        false => Style::new(),
    };
    format!("{style}{text}{style:#}")
}
