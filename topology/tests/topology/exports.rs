//! NCCL topology files and udev rules.

use topo_sim::{Description, random_machine};
use topo_topology::export::{Library, Prefix, as_wired, nccl_topology, udev_rules};
use topo_topology::read::{self, Source};
use topo_topology::{Topology, join};

use crate::machines::{named, paired, read_file, small, topology, wiring};

/// What NCCL's own parser asks for, which is more than XML does.
fn assert_strict(xml: &str) {
    assert!(xml.starts_with("<system version=") && !xml.contains(['\t', '\'', '&']));
    for tag in xml.lines().map(str::trim_start) {
        assert!(
            tag.starts_with('<')
                && tag.ends_with('>')
                && !tag.contains("  ")
                && !tag.contains(" />")
                && !tag.contains(" >"),
            "{tag}"
        );
        assert!(
            tag.split('"').all(|part| part.len() < 255) && tag.matches('=').count() <= 16,
            "{tag}"
        );
    }
}

fn assert_reads_back(original: &Topology, name: &str) {
    let pairs = |topology: &Topology| {
        let mut pairs = Vec::from_iter(topology.pairs.iter().map(|pair| {
            format!(
                "{} {} {} {:?}",
                pair.gpu,
                join(&pair.nics, "+"),
                pair.path,
                pair.numa_node
            )
        }));
        pairs.dedup();
        pairs
    };
    for library in [Library::Nccl, Library::Rccl] {
        let xml = nccl_topology(original, library);
        assert_strict(&xml);
        let Source::Machine(copy) = read::bytes(xml.as_bytes()).unwrap() else {
            panic!()
        };
        assert_eq!(pairs(&paired(copy)), pairs(original), "{name}\n{xml}");
    }
}

#[test]
fn an_nccl_file_reads_back_to_the_same_pairs() {
    for name in Description::names().unwrap() {
        assert_reads_back(&topology(&named(&name)), &name);
    }
    for path in topo_sim::corpus_machines() {
        assert_reads_back(&paired(read_file(&path)), &path.display().to_string());
    }
}

#[test]
fn an_nccl_file_of_any_machine_keeps_each_pairs_path() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let gpus = rng.u8(1..=8);
        let original = paired(random_machine(&mut rng, gpus, 1));
        let xml = nccl_topology(&original, Library::Rccl);
        assert_strict(&xml);
        let Source::Machine(copy) = read::bytes(xml.as_bytes()).unwrap() else {
            panic!()
        };
        for pair in &original.pairs {
            let (gpu, nic) = (
                copy.gpu(pair.gpu).unwrap(),
                copy.nic(&pair.nics[0]).unwrap(),
            );
            assert_eq!(
                copy.route(&gpu.location, &nic.location).class,
                pair.path,
                "{original:?}\n{xml}"
            );
        }
    }
}

#[test]
fn each_library_gets_its_own_version() {
    let server = topology(&named("two-cpus"));
    assert!(nccl_topology(&server, Library::Nccl).starts_with("<system version=\"1\">"));
    assert!(nccl_topology(&server, Library::Rccl).starts_with("<system version=\"2\">"));
}

#[test]
fn each_cpu_names_the_processor_as_nccl_would() {
    let server = topology(&named("mi300x"));
    let genoa = r#" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17""#;
    assert_eq!(
        nccl_topology(&server, Library::Rccl).matches(genoa).count(),
        2
    );
}

fn names(description: &Description) -> (String, Vec<String>) {
    let file = udev_rules(&topology(description), &"ai".parse().unwrap());
    let rules = file.rules.lines().filter_map(|line| {
        line.strip_prefix("ACTION==\"add\", SUBSYSTEM==\"net\", KERNELS==\"0000:")
    });
    (
        join(
            rules.map(|rule| rule.replace(":00.0\", NAME:=", "").replace('"', " ")),
            "| ",
        )
        .trim()
        .to_owned(),
        file.warnings,
    )
}

#[test]
fn udev_rules_name_each_nic_once_after_its_gpu() {
    let (rules, warnings) = names(&named("mi300x"));
    assert_eq!(
        rules,
        "09 ai0 | 23 ai1 | 53 ai2 | 69 ai3 | 8f ai4 | 9c ai5 | cd ai6 | f1 ai7"
    );
    assert!(warnings[0].contains("81-pensando-net.rules"));
    assert_eq!(
        names(&named("pcie-4gpu-2nic")),
        ("19 ai0 | 99 ai2".to_owned(), Vec::new())
    );

    let with_two = |part: &str| {
        let nic = |port| {
            format!("{{part: {part}, numa: 0, path: '00:01.0/01:00.0/02:0{port}.0/1{port}:00.0'}}")
        };
        names(&small(
            &[
                "{part: h100-sxm, numa: 0, path: '00:01.0/01:00.0/02:00.0/03:00.0'}",
                &nic(1),
                &nic(2),
            ],
            "",
        ))
    };
    assert_eq!(with_two("connectx7-ib").0, "11 ai0 | 12 ai0n1");
    let (rules, warnings) = with_two("efa");
    assert!(rules.is_empty() && warnings[0].contains("EFA"));
}

#[test]
fn no_text_of_the_machine_or_the_user_becomes_a_rule() {
    let mut server = topology(&named("two-cpus"));
    let clean = udev_rules(&server, &"ai".parse().unwrap()).rules;
    let hostile = "x\"\nRUN+=\"/bin/false\" \\";
    (
        server.machine.nics[0].rdma_device,
        server.machine.nics[0].netdev,
        server.machine.gpus[0].model,
    ) = (
        Some(hostile.into()),
        Some(hostile.into()),
        Some(hostile.into()),
    );
    assert_eq!(udev_rules(&server, &"ai".parse().unwrap()).rules, clean);
    for prefix in ["", "0a", "a b", "a\"", "a%k", "a$kernel", "abcdefghij"] {
        assert!(prefix.parse::<Prefix>().is_err(), "{prefix}");
    }
}

#[test]
fn a_gpus_own_nic_counts_while_its_link_is_down() {
    let whole = topology(&named("hgx-h100"));
    let mut machine = whole.clone().into_machine();
    let own = machine
        .nics
        .iter_mut()
        .find(|nic| nic.rail == Some(0))
        .unwrap();
    (own.ports[0].up, own.seen_up) = (Some(false), false);
    let (name, loose) = (own.name(), paired(machine));
    assert_ne!(wiring(&loose), wiring(&whole));
    let (wired, down) = as_wired(loose);
    assert_eq!((wiring(&wired), down), (wiring(&whole), vec![name]));
    assert_eq!(as_wired(whole.clone()), (whole, Vec::new()));
}
