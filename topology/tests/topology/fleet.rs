//! The odd node among its kind.

use topo_topology::checks::fleet::{Portrait, compare};
use topo_topology::{Machine, Platform, join};

use crate::machines::{machine, named, paired};

fn platform(machine: &mut Machine) -> &mut Platform {
    machine.platform.as_mut().unwrap()
}

#[test]
fn each_difference_is_named_once_and_on_the_odd_node() {
    let usual = machine(&named("pcie-4gpu-2nic"));
    let other_kind = Portrait::of("amd", &paired(machine(&named("two-cpus"))));
    let verdict = |change: &dyn Fn(&mut Machine)| {
        let mut odd = usual.clone();
        change(&mut odd);
        let nodes = [("a", &usual), ("b", &odd), ("c", &usual)];
        let portraits = nodes.map(|(name, machine)| Portrait::of(name, &paired(machine.clone())));
        let (groups, findings) =
            compare(&[&portraits[..], std::slice::from_ref(&other_kind)].concat());
        assert!(
            findings.iter().all(|finding| finding.subject == "b"),
            "{findings:?}"
        );
        let groups = groups
            .iter()
            .map(|group| format!("{} {:?}", group.nodes.join("+"), group.differences));
        format!(
            "{}: {}",
            join(groups, ", "),
            join(findings.iter().map(|finding| &finding.code), " ")
        )
    };
    let odd = |difference: &str, code: &str| format!("a+c [], b [{difference:?}], amd []: {code}");
    assert_eq!(verdict(&|_| {}), "a+b+c [], amd []: ");
    assert_eq!(
        verdict(&|it| it.gpus.truncate(3)),
        odd("number of GPUs", "DevicesDiffer")
    );
    assert_eq!(
        verdict(&|it| it.nics.truncate(1)),
        odd("number of compute NICs", "DevicesDiffer")
    );
    assert_eq!(
        verdict(&|it| it
            .nics
            .iter_mut()
            .for_each(|nic| nic.rate_gbps = Some(100.0))),
        odd("NIC rate", "DevicesDiffer")
    );
    assert_eq!(
        verdict(&|it| it.nics[1].location.pcie_path.clear()),
        odd("wiring", "WiringDiffers")
    );
    assert_eq!(
        verdict(&|it| platform(it).bios = Some("2.3".into())),
        odd("BIOS version", "FirmwareDiffers")
    );
    let nic = usual.nics[1].address.pci().unwrap();
    let flash = |it: &mut Machine| {
        platform(it)
            .functions
            .iter_mut()
            .find(|function| function.address == nic)
            .unwrap()
            .firmware = Some("28.39".into())
    };
    assert_eq!(verdict(&flash), odd("NIC firmware", "FirmwareDiffers"));
    assert_eq!(
        verdict(&|it| drop(platform(it).drivers.insert("nvidia".into(), "570.1".into()))),
        odd("driver", "DriverDiffers")
    );
    let mut nps2 = named("pcie-4gpu-2nic");
    nps2.processors = topo_sim::Layout {
        sockets: 2,
        cores_per_socket: 16,
        threads_per_core: Some(2),
        numa_per_socket: Some(2),
        gib_per_node: 128,
        ..Default::default()
    }
    .try_into()
    .unwrap();
    assert_eq!(
        verdict(&|it| *it = machine(&nps2)),
        odd("number of NUMA nodes", "NumaDiffers")
    );
    // What is not known of a node does not make it odd.
    assert!(verdict(&|it| platform(it).kernel = None).ends_with(": "));
}

#[test]
fn of_two_nodes_the_one_with_less_is_odd() {
    let whole = machine(&named("pcie-4gpu-2nic"));
    let mut short = whole.clone();
    short.gpus.pop();
    for names in [["a", "b"], ["b", "a"]] {
        let portraits = [(names[0], &whole), (names[1], &short)]
            .map(|(name, it)| Portrait::of(name, &paired(it.clone())));
        let (_, findings) = compare(&portraits);
        assert_eq!(
            Vec::from_iter(findings.iter().map(|finding| &finding.subject)),
            [names[1]]
        );
    }
}

#[test]
fn a_server_without_gpus_is_odd_only_among_many_with_them() {
    let whole = machine(&named("hgx-h100"));
    let bare = Machine {
        gpus: Vec::new(),
        ..whole.clone()
    };
    let odd = |machines: &[&Machine]| {
        let portraits = machines
            .iter()
            .enumerate()
            .map(|(name, it)| Portrait::of(&name.to_string(), &paired((*it).clone())));
        let (_, findings) = compare(&Vec::from_iter(portraits));
        findings
            .into_iter()
            .find(|finding| finding.message.contains("GPUs is 0"))
            .map(|finding| finding.subject)
    };
    assert_eq!(odd(&[&whole, &bare, &whole]).as_deref(), Some("1"));
    assert_eq!(odd(&[&whole, &bare]), None);
}
