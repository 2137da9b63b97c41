//! Communicators for a terminal.

use anyhow::Result;
use topo_api::Collectives;
use topo_collectives::log::SUBSYSTEMS;
use topo_collectives::{Communicator, End, Link, Shape, Tally};
use topo_topology::join;

use crate::output::{Row, finding, optional, paragraph, sections, table, titled, verdicts};

const MAX_COMMUNICATORS: usize = 32;
/// With more arrows, only those between hosts are listed, and only this many.
const MAX_ARROWS: usize = 64;
const NOTHING: &str = "Nothing shows a hang or a failure, and no communicator is known.";

pub fn all(
    found: &Collectives,
    chosen: usize,
    channel: u32,
    shape: Option<Shape>,
) -> Result<String> {
    let Some(communicator) = found.communicators.get(chosen) else {
        return Ok(match found.verdicts[..] {
            [] => paragraph("", &format!("{NOTHING} {}", found.notes.join(" "))),
            _ => verdicts(&found.verdicts),
        });
    };
    let listed = found
        .communicators
        .iter()
        .enumerate()
        .filter(|(number, _)| *number < MAX_COMMUNICATORS || *number == chosen);
    let rows = Vec::from_iter(listed.map(outline));
    let more = match found.communicators.len() - rows.len() {
        0 => String::new(),
        count => format!("And {count} more, which -o json lists.\n"),
    };
    let known = [Shape::Ring, Shape::Tree, Shape::Mesh]
        .into_iter()
        .find(|&shape| !communicator.arrows(channel, shape).is_empty());
    Ok(sections([
        verdicts(&found.verdicts),
        table(&rows)? + &more,
        absences(communicator, !found.verdicts.is_empty()),
        drawing(
            communicator,
            chosen,
            channel,
            shape.or(known).unwrap_or(Shape::Ring),
        )?,
        titled(
            "Findings:",
            communicator.findings.iter().map(finding).collect(),
        ),
    ]))
}

fn outline((number, communicator): (usize, &Communicator)) -> Row {
    let unknown =
        |count: Option<u32>| count.map_or("unknown".to_owned(), |count| count.to_string());
    vec![
        ("COMMUNICATOR", number.to_string()),
        ("ID", optional(communicator.id.as_ref())),
        ("LIBRARY", optional(communicator.library.as_ref())),
        ("RANKS", communicator.ranks.to_string()),
        ("REPORTING", communicator.members.len().to_string()),
        ("NODES", unknown(communicator.nodes)),
        ("CHANNELS", unknown(communicator.channels)),
        (
            "FINDINGS",
            join(
                communicator.findings.iter().map(|finding| &finding.code),
                ",",
            ),
        ),
    ]
}

fn absences(communicator: &Communicator, has_verdict: bool) -> String {
    let notes = communicator.absences(has_verdict).into_iter();
    notes
        .map(|(lead, ranks)| paragraph(&lead, &ranks))
        .collect()
}

fn drawing(
    communicator: &Communicator,
    number: usize,
    channel: u32,
    shape: Shape,
) -> Result<String> {
    let title = format!("{shape:?} of communicator {number}, channel {channel}:");
    let mut arrows = communicator.arrows(channel, shape);
    if arrows.is_empty() {
        return Ok(format!("{title} nothing is known of it.\n"));
    }
    let mut text = title + "\n";
    if shape == Shape::Ring {
        let is_whole = arrows.len() == communicator.ranks as usize;
        let order = join(arrows.iter().map(|([_, to], _)| to), " -> ");
        text += &paragraph(
            "  ",
            &format!("0 -> {order}{}", if is_whole { "" } else { " -> unknown" }),
        );
        if !is_whole {
            text += &format!("  {SUBSYSTEMS} makes every rank print its place.\n");
        }
        text += "\n";
    }
    let all = arrows.len();
    if all > MAX_ARROWS {
        let host = |rank| communicator.member(rank).map(|member| &member.host);
        arrows.retain(|&([from, to], _)| host(from) != host(to));
        arrows.truncate(MAX_ARROWS);
    }
    text += &table(&Vec::from_iter(
        arrows
            .iter()
            .map(|&(ends, link)| arrow(communicator, ends, link)),
    ))?;
    if arrows.len() < all {
        text += &format!(
            "These are {} of {all}, between hosts. -o json gives all.\n",
            arrows.len()
        );
    }
    Ok(text)
}

fn arrow(communicator: &Communicator, [from, to]: [u32; 2], link: Option<&Link>) -> Row {
    let member = communicator.member(from);
    let ends = [
        link.and_then(|link| link.sender.as_deref()),
        link.and_then(|link| link.receiver.as_deref()),
    ];
    let both = |say: &dyn Fn(&End) -> Option<String>| match ends.map(|end| end.and_then(say)) {
        [None, None] => String::new(),
        said => join(said.map(|text| text.unwrap_or("?".to_owned())), " -> "),
    };
    let nic = |end: &End| {
        let name = end
            .nic
            .as_ref()
            .map_or(format!("#{}", end.device), |name| name.to_string());
        Some(
            name + &end
                .relay
                .map(|rank| format!(" via {rank}"))
                .unwrap_or_default(),
        )
    };
    let transport = link.map_or("unknown".to_owned(), |link| {
        let network = ends
            .into_iter()
            .flatten()
            .next()
            .map(|end| format!("/{}", end.network));
        format!("{:?}", link.transport).to_uppercase() + &network.unwrap_or_default()
    });
    let tally = |Tally { steps, bytes }| format!("{steps} ({:.1} GB)", bytes as f64 / 1e9);
    let rate = ends[0]
        .and_then(|end| end.nic_traffic)
        .filter(|_| link.is_some_and(|link| link.sent.is_none()));
    vec![
        ("FROM", from.to_string()),
        ("TO", to.to_string()),
        ("HOST", optional(member.map(|member| &member.host))),
        ("GPU", optional(member.and_then(|member| member.gpu))),
        (
            "OPERATIONS",
            optional(member.and_then(|member| member.operations)),
        ),
        ("TRANSPORT", transport),
        ("NICS", both(&nic)),
        (
            "GPUDIRECT",
            both(&|end| Some(if end.gpu_direct? { "on" } else { "off" }.to_owned())),
        ),
        ("SENT", optional(link.and_then(|link| link.sent).map(tally))),
        (
            "RECEIVED",
            optional(link.and_then(|link| link.received).map(tally)),
        ),
        (
            "NIC-TX(GB/s)",
            optional(rate.map(|rate| format!("{:.1}", rate.tx as f64 / 1e9))),
        ),
    ]
}
