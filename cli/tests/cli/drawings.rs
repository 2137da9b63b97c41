//! `matrix`, `tree` and `pin` for people.

use expect_test::expect;
use topo_sim::Description;

use crate::{parsed, refusal, rendered, run, stdout};

#[test]
fn the_matrix_has_gpus_nics_drives_and_affinity() {
    let of = |name, arguments: &[&str]| {
        stdout(
            arguments,
            &rendered(&Description::named(name).unwrap())
                .path()
                .join("machine"),
        )
    };
    expect![[""]].assert_eq(&of("pcie-4gpu-2nic", &["matrix"]));
    let first = &parsed(of("mi300x", &["matrix", "-ojson"]))["devices"][0];
    assert_eq!(
        [&first["paths"][0], &first["paths"][7], &first["paths"][8]],
        ["X", "XGMI", "PXB"]
    );
}

#[test]
fn the_tree_has_each_finding_at_its_place() {
    let mut description = Description::named("pcie-4gpu-2nic").unwrap();
    let port = *description
        .device_mut("19:00.0")
        .unwrap()
        .path
        .bridges
        .last()
        .unwrap();
    description.bridges.entry(port).or_default().acs_control = 0x1d;
    expect![[""]].assert_eq(&stdout(
        &["tree"],
        &rendered(&description).path().join("machine"),
    ));
}

#[test]
fn pin_gives_each_launchers_command_and_warns_beside_it() {
    let folder = rendered(&Description::named("mi300x").unwrap());
    let root = &folder.path().join("machine");
    expect![[""]].assert_eq(&stdout(
        &["pin", "--ranks=2", "--threads=4", "--cpus=0-15"],
        root,
    ));
    let uneven = run(&["pin", "--ranks=20", "--for=Slurm"], root);
    expect![[""]].assert_eq(&String::from_utf8([uneven.stdout, uneven.stderr].concat()).unwrap());
    assert!(refusal(&["pin", "--ranks=300"], root).contains("there are 256"));
}
