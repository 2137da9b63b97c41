//! What is wrong with a cable or a leaf, in words.

use super::host::{Cable, Cables};
use super::votes::Votes;
use super::{Group, Miscabling, Neighbor};
use crate::Severity::Error;
use crate::{Code, Finding, counted, join, named_rails};

const CHECK_SWITCH: &str = "Check the switch's power, its ports and its own log before any cable.";

/// One for each of a host's wrong cables.
pub fn miscablings(wrong: &[Cable], votes: &Votes, cables: &Cables) -> Vec<Miscabling> {
    // For each NIC, the position of the cable that belongs in it. Plain swaps come first.
    let mut holders = vec![None; wrong.len()];
    let fits = |cable: usize, nic: usize| votes.carries(wrong[cable].leaf, wrong[nic].rail);
    for nic in 0..wrong.len() {
        let is_free = |&other: &usize| holders[nic].is_none() && holders[other].is_none();
        if let Some(other) = (0..wrong.len())
            .filter(is_free)
            .find(|&other| fits(other, nic) && fits(nic, other))
        {
            (holders[nic], holders[other]) = (Some(other), Some(nic));
        }
    }
    for nic in 0..wrong.len() {
        holders[nic] = holders[nic].or_else(|| {
            (0..wrong.len()).find(|&other| fits(other, nic) && !holders.contains(&Some(other)))
        });
    }
    let one = |(at, cable)| {
        let owner = holders.iter().position(|holder| *holder == Some(at));
        miscabling(
            cable,
            holders[at].map(|it| &wrong[it]),
            owner.map(|it| &wrong[it]),
            votes,
            cables,
        )
    };
    wrong.iter().enumerate().map(one).collect()
}

/// The `holder` has the cable that belongs in this NIC, and this cable belongs in the `owner`.
fn miscabling(
    cable: &Cable,
    holder: Option<&Cable>,
    owner: Option<&Cable>,
    votes: &Votes,
    cables: &Cables,
) -> Miscabling {
    let (name, rail, to) = (end(cable), cable.rail, cable.to);
    let carried = votes.rails_of.get(&cable.leaf);
    let leaf = carried.map_or("which is none of its group's leaves".to_owned(), |rails| {
        format!("a leaf of {}", named_rails(rails))
    });
    let fix = match (holder, votes.leaves_of.get(&rail)) {
        (Some(other), _) if owner.is_some_and(|owner| std::ptr::eq(owner, other)) => format!(
            "Swap two cables: the one from {} belongs in {name}, and the one from {to} in {}.",
            other.to,
            end(other)
        ),
        (Some(other), _) => format!(
            "The cable from {} belongs in {name}, and is in {}.",
            other.to,
            end(other)
        ),
        (None, Some(leaves)) => format!(
            "Connect {name} to {}.",
            join(
                leaves.iter().map(|&leaf| cables.leaves[leaf].switch_name()),
                " or "
            )
        ),
        (None, None) => format!("Connect {name} to its group's leaf for rail {rail}."),
    };
    let only = carried
        .filter(|rails| rails.len() == 1)
        .map(|rails| rails[0]);
    Miscabling {
        nic: cable.nic.address.clone(),
        switch: to.switch.clone(),
        rail: only.or(owner.map(|other| other.rail)),
        message: format!(
            "{name} should be on rail {rail}, but is cabled to {to}, {leaf}. Its traffic to that rail on other nodes crosses the spine."
        ),
        fix,
    }
}

/// The near end of a cable.
fn end(cable: &Cable) -> String {
    match &cable.to.link {
        Some(link) => format!("{} ({link})", cable.nic.name()),
        None => cable.nic.name(),
    }
}

/// It has no figures, so that it is the same on every node and stays so.
pub fn leaf_down(leaf: &Neighbor) -> Finding {
    let message = format!(
        "Most nodes have lost their links to the switch {}.",
        leaf.switch_name()
    );
    Error
        .finding(Code::LeafDown, leaf.switch_name(), message)
        .fix(CHECK_SWITCH)
}

pub fn leaf_missing(group: &Group, rail: u32) -> Finding {
    let message = format!(
        "The group has no leaf for rail {rail}, which other groups have. Its {} lack that rail.",
        counted(group.nodes.len(), "host")
    );
    Error
        .finding(Code::LeafMissing, &group.name, message)
        .fix("Check that the switch has power, and a link to a spine.")
}
