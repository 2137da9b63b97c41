//! A diagnosis for people.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use topo_topology::checks::{BiosChecklist, Checkup, Unknown};
use topo_topology::{Finding, PciAddress, Severity, at_most, counted, join, printable, some_of};

use super::fleet::{Fleet, NodeFinding};
use crate::output::{Row, finding, heading, optional, paragraph, sections, table, titled};

const PLACEHOLDER: &str = "ADDRESS";
/// How many nodes a line names.
const NAMED: usize = 6;

pub fn machine(name: &str, is_checked: bool, checkup: &Checkup) -> String {
    let verdict = match tally(checkup.findings.iter()) {
        _ if !is_checked && checkup.findings.is_empty() => {
            "no GPU and no compute NIC, so nothing to check".to_owned()
        }
        tally if checkup.unknown.is_empty() => tally,
        tally => format!(
            "{tally}; {} unknown",
            counted(checkup.unknown.len(), "check")
        ),
    };
    let mut groups = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in &checkup.findings {
        let alike = (finding.severity, &finding.code, cost_and_fix(finding));
        groups.entry(alike).or_default().push(finding);
    }
    let headline = printable(&format!("{name}: {verdict}")) + "\n";
    let rest = [
        unknown(checkup.unknown.iter().map(|check| (check, None))),
        optional(checkup.bios.as_ref().map(checklist)),
    ];
    sections(
        [headline]
            .into_iter()
            .chain(groups.values().map(|group| folded(group)))
            .chain(rest),
    )
}

/// `1 error, 2 warnings`.
fn tally<'a>(findings: impl Iterator<Item = &'a Finding> + Clone) -> String {
    let count = |(severity, noun)| {
        let count = findings
            .clone()
            .filter(|finding| finding.severity == severity)
            .count();
        (count > 0).then(|| counted(count, noun))
    };
    let faults = [(Severity::Error, "error"), (Severity::Warning, "warning")]
        .into_iter()
        .filter_map(count);
    let faults = Some(join(faults, ", "))
        .filter(|text| !text.is_empty())
        .unwrap_or("no fault found".into());
    join(
        [faults].into_iter().chain(count((Severity::Info, "note"))),
        ", ",
    )
}

/// What findings of one kind have in common, apart from their subjects.
fn cost_and_fix(finding: &Finding) -> (&str, Option<String>) {
    let cost = finding
        .message
        .split_once(". ")
        .map_or("", |(_, cost)| cost);
    let is_address = finding.subject.contains(':');
    let general = |fix: &String| {
        if is_address {
            fix.replace(&finding.subject, PLACEHOLDER)
        } else {
            fix.clone()
        }
    };
    (cost, finding.fix.as_ref().map(general))
}

/// A setting that is wrong on twenty bridges takes twenty lines, and not twenty paragraphs.
fn folded(group: &[&Finding]) -> String {
    let [first, _, ..] = group else {
        return group.iter().map(|only| finding(only)).collect();
    };
    let (cost, fix) = cost_and_fix(first);
    let evidence = |finding: &&Finding| {
        paragraph(
            &printable(&format!("    {}  ", finding.subject)),
            finding.message.trim_end_matches(cost).trim_end(),
        )
    };
    let fix = fix.map(|fix| with_loops(&fix, group));
    let lead = if fix.as_ref().is_some_and(|fix| fix.contains(PLACEHOLDER)) {
        "For each ADDRESS above: "
    } else {
        ""
    };
    heading(first, &format!("{} times", group.len()))
        + &String::from_iter(group.iter().map(evidence))
        + &optional((!cost.is_empty()).then(|| paragraph("    ", cost)))
        + &optional(fix.map(|fix| paragraph("    Fix: ", &format!("{lead}{fix}"))))
}

/// Makes each command that names a device run for all of them.
fn with_loops(fix: &str, group: &[&Finding]) -> String {
    let subjects = group.iter().map(|finding| finding.subject.parse());
    let Ok(addresses) = subjects.collect::<Result<Vec<PciAddress>, _>>() else {
        return fix.to_owned();
    };
    let part = |(position, part): (usize, &str)| {
        if position % 2 == 0 || !part.contains(PLACEHOLDER) {
            return part.to_owned();
        }
        let command = part.replace(PLACEHOLDER, "$d");
        format!("for d in {}; do {command}; done", join(&addresses, " "))
    };
    join(fix.split('`').enumerate().map(part), "`")
}

fn unknown<'a>(checks: impl Iterator<Item = (&'a Unknown, Option<usize>)>) -> String {
    let mut by_reason = Vec::<(_, Vec<&str>)>::new();
    for (Unknown { code, reason }, nodes) in checks {
        match by_reason
            .iter_mut()
            .find(|(known, _)| *known == (reason, nodes))
        {
            Some((_, codes)) => codes.push(code),
            None => by_reason.push(((reason, nodes), vec![code])),
        }
    }
    let line = |((reason, nodes), codes): ((&String, Option<usize>), Vec<&str>)| {
        let place = nodes.map(|count| format!(" on {}", counted(count, "node")));
        paragraph(
            "- ",
            &format!("{}{}: {reason}", codes.join(", "), optional(place)),
        )
    };
    titled("Unknown:", by_reason.into_iter().map(line).collect())
}

fn checklist(bios: &BiosChecklist) -> String {
    let lines = bios
        .settings
        .iter()
        .map(|setting| paragraph("[ ] ", &format!("{}: {}", setting.name, setting.advice)));
    titled(
        &format!(
            "Linux cannot see these, so look in the BIOS of this {}:",
            bios.processor
        ),
        lines.collect(),
    )
}

pub fn fleet(fleet: &Fleet) -> Result<String> {
    let headline = format!(
        "{}, {} compared in {}: {}\n",
        counted(fleet.nodes.len(), "node"),
        fleet
            .groups
            .iter()
            .map(|group| group.nodes.len())
            .sum::<usize>(),
        counted(fleet.groups.len(), "group"),
        tally(fleet.findings.iter().map(|found| &found.finding))
    );
    let rows = fleet.groups.iter().map(|group| -> Row {
        vec![
            ("KIND", group.kind.clone()),
            ("NODES", group.nodes.len().to_string()),
            ("DIFFERS-IN", group.differences.join(", ")),
            ("NAMES", some_of(group.nodes.iter())),
        ]
    });
    // How a node is odd is said in full, and the rest once for each code.
    let mut kinds = BTreeMap::<_, Vec<&NodeFinding>>::new();
    for found @ NodeFinding { finding, node } in &fleet.findings {
        let oddity = (finding.subject == *node).then_some(&finding.message);
        kinds
            .entry((finding.severity, &finding.code, oddity))
            .or_default()
            .push(found);
    }
    let checks = fleet
        .unknown
        .iter()
        .map(|unknown| (&unknown.check, unknown.nodes));
    let top = [headline, table(&Vec::from_iter(rows))?];
    Ok(sections(
        top.into_iter()
            .chain(kinds.values().map(|kind| across_nodes(kind)))
            .chain([unknown(checks)]),
    ))
}

fn across_nodes(kind: &[&NodeFinding]) -> String {
    let nodes = BTreeSet::from_iter(kind.iter().map(|found| found.node.as_str()));
    let Some(NodeFinding { finding, node }) = kind.iter().min_by_key(|found| &found.node) else {
        return String::new();
    };
    let is_alike = |other: &&NodeFinding| {
        (&other.finding.message, &other.finding.fix) == (&finding.message, &finding.fix)
    };
    let is_uniform = kind.iter().all(is_alike);
    let example = if is_uniform {
        String::new()
    } else {
        format!("For example, on {node}: ")
    };
    let more = (!is_uniform).then(|| {
        paragraph(
            "    ",
            &format!(
                "`kubectl topo doctor NODE` lists a node's findings; there are {} in all.",
                kind.len()
            ),
        )
    });
    let device = finding
        .subject
        .contains(':')
        .then(|| format!("{}: ", finding.subject));
    heading(finding, &at_most(NAMED, nodes.into_iter()))
        + &paragraph(
            "    ",
            &format!("{example}{}{}", optional(device), finding.message),
        )
        + &optional(finding.fix.as_ref().map(|fix| paragraph("    Fix: ", fix)))
        + &optional(more)
}
