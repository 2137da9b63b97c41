//! Text for people and for programs.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use tabwriter::TabWriter;
use topo_collectives::verdict::Verdict;
use topo_topology::alignment::Alignment;
use topo_topology::{Code, Finding, Pair, Topology, join, printable};

use crate::terminal::{colour_of, paint};

const WIDTH: usize = 100;
const NO_BREAK: &str = "\u{a0}";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn write(self, value: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_yaml::to_string(value)?,
        })
    }
}

/// A row's cells under their headings. An empty cell is shown as a dash.
pub type Row<Heading = &'static str> = Vec<(Heading, String)>;

/// Aligns the rows, and leaves out a column in which every cell is empty.
pub fn table(rows: &[Row<impl Display>]) -> Result<String> {
    let Some(first) = rows.first() else {
        return Ok(String::new());
    };
    let is_used = |&column: &usize| rows.iter().any(|row| !row[column].1.is_empty());
    let columns: Vec<usize> = (0..first.len()).filter(is_used).collect();
    let mut writer = TabWriter::new(Vec::new()).padding(2);
    writeln!(
        writer,
        "{}",
        join(columns.iter().map(|&column| &first[column].0), "\t")
    )?;
    for row in rows {
        let cell = |&column: &usize| match row[column].1.as_str() {
            "" => "-".to_owned(),
            text => printable(text),
        };
        writeln!(writer, "{}", join(columns.iter().map(cell), "\t"))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Wraps `text` after `lead`, and indents its further lines. A command in backticks stays on one.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).break_words(false);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    let options = options.initial_indent(lead).subsequent_indent(&indent);
    let text = printable(text);
    let whole_command = |(position, part): (usize, &str)| match position % 2 {
        0 => part.to_owned(),
        _ => part.replace(' ', NO_BREAK),
    };
    let text = join(text.split('`').enumerate().map(whole_command), "`");
    textwrap::fill(&text, options).replace(NO_BREAK, " ") + "\n"
}

pub fn titled(title: &str, body: String) -> String {
    if body.is_empty() {
        body
    } else {
        format!("{title}\n{body}")
    }
}

/// Puts a blank line between those that are not empty.
pub fn sections(sections: impl IntoIterator<Item = String>) -> String {
    join(sections.into_iter().filter(|text| !text.is_empty()), "\n")
}

/// `Aligned`, or `Misaligned (NicFar)`.
pub fn verdict(alignment: Alignment, reason: Option<&str>) -> String {
    match reason {
        Some(reason) => format!("{alignment} ({reason})"),
        None => alignment.to_string(),
    }
}

/// `warning FarPair (WHERE)`.
pub fn heading(finding: &Finding, place: &str) -> String {
    let severity = finding.severity.to_string();
    let plain = paragraph("", &format!("{severity} {} ({place})", finding.code));
    plain.replacen(&severity, &paint(colour_of(finding.severity), &severity), 1)
}

pub fn finding(finding: &Finding) -> String {
    let fix = finding.fix.as_ref().map(|fix| paragraph("    Fix: ", fix));
    heading(finding, &finding.subject)
        + &paragraph("    ", &finding.message)
        + &fix.unwrap_or_default()
}

/// Never over another file, which may be the only evidence that is left.
pub fn save(path: &Path, content: &[u8]) -> Result<String> {
    let saved = File::create_new(path).and_then(|mut file| file.write_all(content));
    saved.with_context(|| path.display().to_string())?;
    Ok(format!("Saved {}.\n", path.display()))
}

/// With their times, the latest first.
pub fn verdicts(verdicts: &[Verdict]) -> String {
    let one = |verdict: &Verdict| {
        let Verdict {
            kind,
            cause,
            since,
            until,
            message,
            fix,
            ..
        } = verdict;
        let doubt = if verdict.suspected { ", suspected" } else { "" };
        let time = match until {
            _ if since.is_empty() => String::new(),
            Some(until) if verdict.ended => {
                format!(" from {since} until its pods ended at {until}")
            }
            Some(until) => format!(" from {since} to {until}"),
            None => format!(" since {since}"),
        };
        let quotes = String::from_iter(verdict.quotes.iter().map(|line| paragraph("    > ", line)));
        let fix = fix
            .as_ref()
            .filter(|_| verdict.is_open() || verdict.ended)
            .map(|fix| paragraph("    Fix: ", fix));
        paragraph("", &format!("{kind} ({cause}{doubt}){time}"))
            + &paragraph("    ", message)
            + &quotes
            + &fix.unwrap_or_default()
    };
    titled("Verdicts:", verdicts.iter().map(one).collect())
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// What a reader of the CPU slices must know about their source, if anything.
pub fn note_on_slices(topology: &Topology) -> String {
    let mut findings = topology.machine.findings.iter();
    let found = findings.find(|finding| Code::SmtUnknown.matches(finding));
    optional(found.map(|finding| paragraph("", &finding.message)))
}

/// The columns that describe a pair.
pub fn pair_row(topology: &Topology, pair: &Pair) -> Row {
    let machine = &topology.machine;
    let nics = || pair.nics.iter().filter_map(|nic| machine.nic(nic));
    vec![
        ("GPU", optional(machine.gpu(pair.gpu).map(|gpu| gpu.index))),
        ("ADDRESS", pair.gpu.to_string()),
        ("PARTITION", optional(pair.partition)),
        ("NUMA", optional(pair.numa_node)),
        ("RAIL", pair.rail.to_string()),
        ("NIC", join(&pair.nics, ",")),
        (
            "RDMA",
            join(nics().filter_map(|nic| nic.rdma_device.as_ref()), ","),
        ),
        (
            "INTERFACE",
            join(nics().filter_map(|nic| nic.netdev.as_ref()), ","),
        ),
        (
            "SWITCH:PORT",
            join(
                nics()
                    .flat_map(|nic| &nic.neighbors)
                    .map(|it| format!("{}:{}", it.switch_name(), it.port)),
                ",",
            ),
        ),
        ("PATH", pair.path.to_string()),
        ("CPUS", pair.cpus.to_string()),
    ]
}
