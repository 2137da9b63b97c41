//! Completes a ring that is printed only in part, from the connections of its channel.
//!
//! Those also serve the tree. But each rank has one successor and one predecessor, which mostly leaves one way.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::Communicator;

pub fn complete(communicator: &mut Communicator) {
    for links in communicator.links.chunk_by(|a, b| a.channel == b.channel) {
        let channel = links[0].channel as usize;
        let is_cut =
            |ring: &&Vec<u32>| !ring.is_empty() && ring.len() < communicator.ranks as usize;
        let Some(known) = communicator.rings.get(channel).filter(is_cut) else {
            continue;
        };
        let steps = links
            .iter()
            .filter(|link| !link.point_to_point)
            .map(|link| [link.from, link.to]);
        let tree = communicator
            .trees
            .get(channel)
            .map_or(&[][..], Vec::as_slice);
        if let Some(whole) = settle(known, &Vec::from_iter(steps), tree, communicator.ranks) {
            communicator.rings[channel] = whole;
        }
    }
}

/// By rank, its possible successors. And the same for predecessors.
type Choices = [HashMap<u32, BTreeSet<u32>>; 2];

/// None unless the steps leave exactly one ring through all ranks.
fn settle(known: &[u32], steps: &[[u32; 2]], tree: &[[u32; 2]], ranks: u32) -> Option<Vec<u32>> {
    (steps.len() >= ranks as usize).then_some(())?;
    let mut choices = Choices::default();
    for &[from, to] in steps {
        choices[0].entry(from).or_default().insert(to);
        choices[1].entry(to).or_default().insert(from);
    }
    let mut sure = Vec::from_iter(known.windows(2).map(|two| [two[0], two[1]]));
    let in_tree = HashSet::<_>::from_iter(tree.iter().flat_map(|&[a, b]| [[a, b], [b, a]]));
    for (&from, successors) in &choices[0] {
        let others = Vec::from_iter(
            successors
                .iter()
                .filter(|&&to| !in_tree.contains(&[from, to])),
        );
        if let (&[&to], _) | (_, &[&to]) = (&others[..], &Vec::from_iter(successors)[..]) {
            sure.push([from, to]);
        }
    }
    let mut successors = HashMap::new();
    while let Some([from, to]) = sure.pop() {
        match successors.insert(from, to) {
            Some(other) if other != to => return None,
            Some(_) => continue,
            None => {}
        }
        let own = |side: usize, rank| choices[side].get(&rank).into_iter().flatten().copied();
        let rivals = own(0, from)
            .map(|other| [from, other])
            .chain(own(1, to).map(|other| [other, to]));
        // The step back would close a ring of two.
        for rival in Vec::from_iter(
            rivals
                .chain([[to, from]])
                .filter(|&rival| rival != [from, to]),
        ) {
            for side in [0, 1] {
                let left = choices[side].entry(rival[side]).or_default();
                if left.remove(&rival[1 - side]) && left.len() == 1 {
                    let mut step = rival;
                    step[1 - side] = *left.first()?;
                    sure.push(step);
                }
            }
        }
    }
    let ring = Vec::from_iter(std::iter::successors(Some(0), |rank| {
        successors.remove(rank)
    }));
    let distinct = HashSet::<_>::from_iter(&ring).len();
    (distinct == ranks as usize && ring.len() == distinct + 1 && ring.last() == Some(&0))
        .then(|| ring[..distinct].to_vec())
}
