//! What Open MPI and udev make of the output, by their names in Debian.

use std::io::{Write, stderr};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use topo_sim::Description;
use topo_topology::{CpuSet, join};

use crate::{PROGRAM, parsed, printed, rendered, stdout};

fn is_installed(tool: &str) -> bool {
    let works = Command::new(tool).arg("--version").output().is_ok();
    if !works {
        assert!(
            env::var_os("TOPO_REQUIRE_TOOLS").is_none(),
            "{tool} is not installed"
        );
        // Past the harness's capture, so that it shows.
        writeln!(stderr(), "SKIPPED: this test of kubectl topo needs {tool}").unwrap();
    }
    works
}

/// Standard output and error.
fn shell(script: &str, folder: &Path) -> String {
    let mut shell = Command::new("bash");
    let output = shell
        .args(["-ec", &format!("exec 2>&1; {script}")])
        .current_dir(folder)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{script}\n{said}");
    said
}

const MPIRUN: &str = "mpirun() { mpirun.openmpi --allow-run-as-root --mca plm isolated \
    --mca oob_tcp_if_include lo --report-bindings \"$@\"; }";

/// By rank, the marks of `--report-bindings`: one for each hardware thread, in hwloc's order.
fn reported(said: &str) -> Vec<Vec<bool>> {
    let rank = |line: &str| {
        let (number, rest) = line.split_once("MCW rank ")?.1.split_once(' ')?;
        let marks = rest.rsplit_once(": ")?.1.matches(['B', '.']);
        Some((
            number.parse::<u32>().ok()?,
            Vec::from_iter(marks.map(|mark| mark == "B")),
        ))
    };
    let mut ranks = Vec::from_iter(said.lines().filter_map(rank));
    ranks.sort();
    ranks.into_iter().map(|(_, marks)| marks).collect()
}

#[test]
fn open_mpi_binds_as_pin_says() {
    if !is_installed("mpirun.openmpi") || !is_installed("lstopo-no-graphics") {
        return;
    }
    let shim = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/many_cpus.c");
    for threads_per_core in [1, 2] {
        let processors = format!(
            "model: AMD EPYC 7V12, sockets: 2, numaPerSocket: 2, coresPerSocket: 16, coresPerL3: 4, \
            threadsPerCore: {threads_per_core}, gibPerNode: 8"
        );
        let folder = rendered(
            &Description::parse(&format!(
                "product: Server\nprocessors: {{{processors}}}\ndevices: []"
            ))
            .unwrap(),
        );
        let (folder, root) = (folder.path(), &folder.path().join("machine"));
        shell(
            &format!(
                "cc -shared -fPIC -o many_cpus.so {}; lstopo-no-graphics -i machine machine.xml",
                shim.display()
            ),
            folder,
        );
        let order = shell(
            "hwloc-calc -i machine.xml --physical-output --intersect pu all",
            folder,
        );
        let order = Vec::from_iter(
            order
                .trim()
                .split(',')
                .map(|cpu| cpu.parse::<u32>().unwrap()),
        );
        let cores = |cpus: &CpuSet| CpuSet::from_iter(cpus.iter().map(|cpu| cpu % 32));

        let crowded = (threads_per_core == 2).then_some((8, 6));
        for (ranks, threads) in [(16, 1), (5, 1), (8, 3), (4, 6), (3, 2), (2, 16)]
            .into_iter()
            .chain(crowded)
        {
            let request = [
                "pin",
                &format!("--ranks={ranks}"),
                &format!("--threads={threads}"),
            ];
            let command = stdout(&[&request[..], &["--for=openmpi4"]].concat(), root);
            let machine =
                "export HWLOC_XMLFILE=machine.xml HWLOC_THISSYSTEM=1 LD_PRELOAD=./many_cpus.so";
            let said = shell(
                &format!("{machine}; {MPIRUN}; {} true", command.trim_end()),
                folder,
            );
            let bound = reported(&said).into_iter().map(|marks| {
                order
                    .iter()
                    .zip(marks)
                    .filter(|(_, mark)| *mark)
                    .map(|(cpu, _)| *cpu)
                    .collect()
            });
            let promised = parsed(stdout(&[&request[..], &["-ojson"]].concat(), root));
            let promised = promised["ranks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|rank| rank["cpus"].as_str().unwrap().parse().unwrap());
            // A rank that has whole cores gets their other threads too.
            let comparable = |cpus: CpuSet| {
                if ranks * threads <= 32 {
                    cores(&cpus)
                } else {
                    cpus
                }
            };
            assert_eq!(
                join(bound.map(comparable), " "),
                join(promised.map(comparable), " "),
                "{command}{said}"
            );
        }
    }
}

#[test]
fn pin_keeps_open_mpi_within_the_cpus_that_it_was_started_on() {
    if !is_installed("mpirun.openmpi") {
        return;
    }
    let show = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let folder = tempfile::tempdir().unwrap();
    let last = shell(show, folder.path())
        .parse::<CpuSet>()
        .unwrap()
        .iter()
        .last()
        .unwrap();
    let mut pin = Command::new("taskset");
    let command = printed(
        pin.args([
            "-c",
            &last.to_string(),
            PROGRAM,
            "pin",
            "--ranks=1",
            "--for=openmpi4",
        ])
        .output()
        .unwrap(),
    );
    let said = shell(
        &format!(
            "{MPIRUN}; {} sh -c '{show}' 2> /dev/null",
            command.trim_end()
        ),
        folder.path(),
    );
    let siblings = fs::read_to_string(format!(
        "/sys/devices/system/cpu/cpu{last}/topology/thread_siblings_list"
    ))
    .unwrap();
    let bound: CpuSet = said.parse().unwrap();
    assert!(
        bound.contains(last) && bound.without(&siblings.parse().unwrap()).is_empty(),
        "{command}{said}"
    );
}

#[test]
#[ignore = "needs root"]
fn udev_names_each_interface_by_the_rules() {
    if !is_installed("udevadm") {
        return;
    }
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let rules = stdout(&["udev"], &folder.path().join("machine"));
    fs::write(folder.path().join("70-topo-nics.rules"), rules).unwrap();
    // In its own namespaces, the simulated machine is /sys, and there is no interface to rename.
    let script = r#"unshare --mount --net sh -ec '
        mount --bind machine/sys /sys
        mount -t tmpfs none /run
        mkdir -p /run/udev/rules.d
        cp 70-topo-nics.rules /run/udev/rules.d
        cp -a /sys/class/net/ibp25s0/. /sys/class/net/ibp25s0/../child
        echo ibp25s0 > /sys/class/net/ibp25s0/../child/parent
        ln -s ibp25s0/../child /sys/class/net/child
        for name in ibp25s0 child ibp153s0; do
            SYSTEMD_DEVICE_VERIFY_SYSFS=0 udevadm test --action=add /sys/class/net/$name || true
        done'"#;
    let said = shell(script, folder.path());
    assert!(said.contains("/net/child\n"), "{said}");
    let about_rules = said
        .lines()
        .filter_map(|line| Some(line.split_once("70-topo-nics.rules:")?.1.split_once(' ')?.1));
    assert_eq!(
        Vec::from_iter(about_rules),
        ["NAME 'ai0'", "NAME 'ai2'"],
        "{said}"
    );
}
