//! Every command on every machine, and on each file as people pass it around.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_sim::{Description, corpus_machines};
use topo_topology::Allocation;

use crate::objects::{holding, topology};
use crate::{PROGRAM, archive, parsed, printed, rendered, run, stdout};

const COMMANDS: [&str; 9] = [
    "show",
    "matrix",
    "tree",
    "doctor",
    "pin --ranks=1",
    "udev",
    "nccl-topo",
    "verify",
    "plan --pairs=1",
];

/// Each command's exit status and output.
fn results(path: &Path) -> Vec<(Option<i32>, String)> {
    let result = |line: &&str| {
        let output = run(&Vec::from_iter(line.split(' ')), path);
        (
            output.status.code(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    COMMANDS.iter().map(result).collect()
}

/// In a folder of its own, so that it keeps the name `machine`.
fn saved(content: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("machine");
    fs::write(&path, content).unwrap();
    (folder, path)
}

fn snapshot(path: &Path) -> Vec<u8> {
    let output = run(&["snapshot"], path);
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn every_command_runs_on_every_machine_and_on_its_snapshot() {
    let folders = Vec::from_iter(
        Description::names()
            .unwrap()
            .iter()
            .map(|name| rendered(&Description::named(name).unwrap())),
    );
    let simulated = folders.iter().map(|folder| folder.path().join("machine"));
    for path in simulated.chain(corpus_machines()) {
        let status = &parsed(stdout(&["show", "-ojson"], &path))["status"];
        let lacks = |pointer| status.pointer(pointer).is_none();
        for (command, (code, text)) in COMMANDS.iter().zip(results(&path)) {
            let expected = match *command {
                "doctor" => i32::from(status["findings"][0]["severity"] == "error"),
                "verify" | "plan --pairs=1" if lacks("/pairs/0") => 2,
                "pin --ranks=1" if lacks("/numaNodes/0/cpus") => 2,
                _ => 0,
            };
            assert!(
                code == Some(expected) && !text.is_empty(),
                "{command} on {path:?}: {code:?} {text}"
            );
        }
        let (_folder, copy) = saved(snapshot(&path));
        for command in [["doctor", "-ojson"], ["tree", "-ojson"]] {
            assert_eq!(run(&command, &copy), run(&command, &path), "{path:?}");
        }
    }
}

#[test]
fn a_text_file_may_have_crlf_a_byte_order_mark_and_capital_addresses() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let root = &folder.path().join("machine");
    let hwloc = corpus_machines()
        .into_iter()
        .find(|path| path.parent().unwrap().ends_with("hwloc"));
    let texts = [
        stdout(&["nccl-topo"], root),
        stdout(&["show", "-oyaml"], root),
    ];
    for text in texts
        .into_iter()
        .chain(hwloc.map(|path| fs::read_to_string(path).unwrap()))
    {
        let capital = |part: &str| match part.split_at_checked(5) {
            Some((address, rest)) if address.as_bytes()[2] == b':' => address.to_uppercase() + rest,
            _ => part.to_owned(),
        };
        let varied = Vec::from_iter(text.split("0000:").map(capital))
            .join("0000:")
            .replace('\n', "\r\n");
        assert_eq!(
            results(&saved(format!("\u{feff}{varied}")).1),
            results(&saved(text).1)
        );
    }
}

#[test]
fn an_archive_may_have_a_top_folder_and_come_on_standard_input() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let root = &folder.path().join("machine");
    let (_folder, packed) = saved(archive(|tar| tar.append_dir_all("capture", root).unwrap()));
    assert_eq!(results(&packed), results(root));
    let piped = Command::new(PROGRAM)
        .args(["tree", "--from", "-"])
        .stdin(File::open(packed).unwrap())
        .output();
    assert_eq!(printed(piped.unwrap()), stdout(&["tree"], root));
}

#[test]
fn a_nodes_snapshot_names_neither_it_nor_its_pods() {
    let node = topology("two-cpus");
    let uuid = node.machine.gpus[0].uuid.clone();
    let held = Allocation {
        namespace: "secret-team".into(),
        pod: "secret-model-0".into(),
        container: "secret".into(),
        variables: [("NCCL_IB_HCA".into(), "secret".into())].into(),
        ..holding(&node.pairs[..1])
    };
    let mut status = NodeTopologyStatus::new(node, None, vec![held]);
    status.instance_id = Some("i-secret".into());
    let mut object = json!(NodeTopology::new("secret-host", Some(status)));
    object["metadata"]["labels"] = json!({"site": "secret"});
    let (_folder, copy) = saved(snapshot(&saved(object.to_string()).1));
    let json = stdout(&["show", "-ojson"], &copy);
    assert!(
        !json.contains("secret") && uuid.is_none_or(|uuid| !json.contains(&uuid)),
        "{json}"
    );
    assert!(stdout(&["show"], &copy).contains("namespace/pod-0"));
}

#[test]
fn a_nodes_snapshot_of_version_1_still_opens() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1/snapshot.tar.gz");
    let status = &parsed(stdout(&["show", "-ojson"], &sample))["status"];
    assert_eq!(
        (&status["summary"]["pairs"], &status["findings"][0]["code"]),
        (&json!(2), &json!("AcsRedirect"))
    );
}
