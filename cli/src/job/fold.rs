//! Fits a large job's members into a few rows.

use std::collections::BTreeSet;

use topo_crds::Member;
use topo_topology::{counted, ranges};

use crate::output::Row;

/// So many rows are read at a glance, and need no more folding.
const FEW_ROWS: usize = 16;
const MAX_ROWS: usize = 32;
/// Fewer are worth their names and nodes.
const MIN_FOLDED: usize = 4;
const MAX_RANGES: usize = 3;

/// The members of one row. There is at least one.
pub struct Alike<'a>(Vec<&'a Member>);

impl<'a> Alike<'a> {
    pub fn first(&self) -> &'a Member {
        self.0[0]
    }

    pub fn is_folded(&self) -> bool {
        self.0.len() > 1
    }

    /// The columns that say who they are.
    pub fn identity(&self) -> Row {
        let pods = match self.0[..] {
            [only] => only.pod.clone(),
            _ => format!("({})", counted(self.0.len(), "pod")),
        };
        vec![
            ("GROUP", self.numbers(|member| member.group)),
            ("INDEX", self.numbers(|member| member.rank)),
            ("POD", pods),
        ]
    }

    pub fn nodes(&self) -> String {
        let nodes = BTreeSet::from_iter(self.0.iter().filter_map(|member| member.node.as_ref()));
        match Vec::from_iter(nodes)[..] {
            [] => String::new(),
            [only] => only.clone(),
            ref several => format!("({})", counted(several.len(), "node")),
        }
    }

    /// `0-3,8,12,…`.
    fn numbers(&self, number: impl Fn(&Member) -> Option<u32>) -> String {
        let text = ranges(self.0.iter().filter_map(|member| number(member)));
        match text.match_indices(',').nth(MAX_RANGES - 1) {
            Some((comma, _)) => format!("{},…", &text[..comma]),
            None => text,
        }
    }
}

/// Members share a row only if they have the same `looks` and the same findings.
pub fn fold<'a, T: PartialEq>(
    members: Vec<&'a Member>,
    all: bool,
    looks: impl Fn(&'a Member) -> T,
) -> Vec<Alike<'a>> {
    if all || members.len() <= FEW_ROWS {
        return members
            .into_iter()
            .map(|member| Alike(vec![member]))
            .collect();
    }
    let are_alike = |&a: &usize, &b: &usize| {
        members[a].findings == members[b].findings && looks(members[a]) == looks(members[b])
    };
    let positions = Vec::from_iter(0..members.len());
    let mut rows = unfold_short(positions.chunk_by(are_alike).map(Vec::from));
    // Roles or rails that take turns make no runs.
    if rows.len() > FEW_ROWS {
        let mut sets: Vec<Vec<usize>> = Vec::new();
        for position in positions {
            match sets.iter_mut().find(|set| are_alike(&set[0], &position)) {
                Some(set) => set.push(position),
                None => sets.push(vec![position]),
            }
        }
        rows = unfold_short(sets);
    }
    // Where all share one finding, it is the one with a second that must not be lost.
    rows.sort_by_key(|row| std::cmp::Reverse((members[row[0]].findings.len(), row.len())));
    rows.truncate(MAX_ROWS);
    rows.sort();
    let alike =
        |row: Vec<usize>| Alike(row.into_iter().map(|position| members[position]).collect());
    rows.into_iter().map(alike).collect()
}

fn unfold_short(sets: impl IntoIterator<Item = Vec<usize>>) -> Vec<Vec<usize>> {
    let rows = |set: Vec<usize>| match set.len() {
        MIN_FOLDED.. => vec![set],
        _ => set.into_iter().map(|position| vec![position]).collect(),
    };
    sets.into_iter().flat_map(rows).collect()
}

/// A line on those of `count` members that are in none of the rows.
pub fn left_out(count: usize, rows: &[Alike]) -> String {
    match count - rows.iter().map(|row| row.0.len()).sum::<usize>() {
        0 => String::new(),
        rest => format!(
            "… and {}; --all lists each.\n",
            counted(rest, "more member")
        ),
    }
}
