//! Published logs of real jobs, against their index.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use topo_collectives::evidence::Evidence;
use topo_collectives::evidence::flight_recorder::{self, Dump};
use topo_collectives::{Communicator, Transport, assemble};
use topo_topology::join;

use crate::{evidence, outline, workers};

/// Each row of the index, with its log's communicators.
fn logs() -> Vec<(BTreeMap<String, String>, Vec<Communicator>)> {
    let Some(folder) = topo_sim::corpus("../nccl-logs") else {
        return Vec::new();
    };
    let index = fs::read_to_string(folder.join("INDEX.tsv")).unwrap();
    let mut lines = index
        .lines()
        .map(|line| line.split('\t').map(str::to_owned));
    let headings = lines.next().unwrap();
    let read = |cells| {
        let row = BTreeMap::from_iter(headings.clone().zip(cells));
        let communicators = assemble(&workers(&fs::read(folder.join(&row["file"])).unwrap()));
        (row, communicators)
    };
    lines.map(read).collect()
}

#[test]
fn every_log_gives_what_its_index_says() {
    for (row, communicators) in logs() {
        let (first, file) = (&communicators[0], &row["file"]);
        let hosts = BTreeSet::from_iter(first.members.iter().map(|member| &member.host));
        let printed = row["ring0_as_printed"].split(' ').count();
        let mut sizes = Vec::from_iter(
            row["communicators_by_size"]
                .split(',')
                .map(|size| size.parse::<u32>().unwrap()),
        );
        let mut found = Vec::from_iter(communicators.iter().map(|communicator| communicator.ranks));
        sizes.sort();
        found.sort();
        assert_eq!(found, sizes, "{file}");
        for (heading, found) in [
            (
                "library_version",
                first.library.as_deref().unwrap_or_default().to_owned(),
            ),
            ("ranks", first.ranks.to_string()),
            ("nodes", join(first.nodes, "")),
            ("nodes_in_log", hosts.len().to_string()),
            ("channels", join(first.channels, "")),
            (
                "ring0_as_printed",
                join(first.rings[0].iter().take(printed), " "),
            ),
        ] {
            assert_eq!(found, row[heading], "{heading} of {file}");
        }
    }
}

#[test]
fn only_links_between_hosts_are_on_the_network_and_wrong_ways_are_found() {
    for (row, communicators) in logs() {
        let file = &row["file"];
        assert!(
            communicators
                .iter()
                .any(|communicator| !communicator.links.is_empty()),
            "{file}"
        );
        for communicator in &communicators {
            for link in &communicator.links {
                if let Some((from, to)) = communicator
                    .member(link.from)
                    .zip(communicator.member(link.to))
                {
                    assert_eq!(
                        link.transport == Transport::Net,
                        from.host != to.host,
                        "{link:?} of {file}"
                    );
                }
            }
        }
        let told = &row["what_it_shows"];
        let expected = [
            ("without GDRDMA", "GpuDirectOff"),
            ("NET/Socket", "SocketFallback"),
        ]
        .into_iter()
        .filter(|(words, _)| told.contains(words));
        let found = BTreeSet::from_iter(
            communicators
                .iter()
                .flat_map(|communicator| &communicator.findings)
                .map(|finding| &finding.code),
        );
        assert_eq!(
            join(found, " "),
            join(expected.map(|(_, code)| code), " "),
            "{file}"
        );
    }
}

#[test]
fn no_log_of_a_healthy_job_raises_an_alarm_and_every_whole_one_has_whole_rings() {
    for (row, communicators) in logs() {
        let (first, file) = (&communicators[0], &row["file"]);
        let log = fs::read(topo_sim::corpus("../nccl-logs").unwrap().join(file)).unwrap();
        assert_eq!(outline(&evidence(&log)), "", "{file}");
        if first.ranks > 20 && first.members.len() == first.ranks as usize {
            assert!(
                first
                    .rings
                    .iter()
                    .all(|ring| ring.len() == first.members.len()),
                "{file}"
            );
        }
    }
}

#[test]
fn published_dumps_name_the_ranks_whose_faults_were_injected() {
    let Some(folder) = topo_sim::corpus("../flight-recorder") else {
        return;
    };
    for (set, culprits) in [("gpu_error_1st", "12,14"), ("lock_gil_1st", "9,14")] {
        let dump = |rank| {
            Dump::from_pickle(&fs::read(folder.join(format!("{set}/_dump_{rank}"))).unwrap())
                .unwrap()
        };
        let waits = flight_recorder::waits(&(0..16).map(|rank| (rank, dump(rank))).collect());
        let found = outline(&Evidence {
            waits,
            ..Evidence::default()
        });
        assert!(
            found.starts_with("Hung ") && found.ends_with(&format!(" {culprits}")),
            "{set}: {found}"
        );
    }
}
