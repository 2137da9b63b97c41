//! Runs in the guest: checks Topo against the real kernel, and prints a line for each check.

mod container;
mod discovery;
mod exclusive;
mod gpu_driver;
mod grants;
mod ipvlan;
mod lstopo;
mod moves;
mod neighbors;
mod node;
mod perftest;
mod pod;
mod server;
mod shell;
mod verbs;

use std::fmt::Debug;
use std::fs;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

type Check = (&'static str, fn() -> Result<()>);

/// This sees sysfs as the kernel made it.
const BARE: &[Check] = &[(
    "discovery agrees with lstopo",
    discovery::agrees_with_lstopo,
)];

#[rustfmt::skip]
const WITH_GPU_DRIVER: &[Check] = &[
    ("each GPU is paired with the NIC on its switch", discovery::pairs_follow_the_switches),
    ("a container holds its pair's devices and variables, and no others", grants::holds_only_its_pair),
    ("a container stays on its slice and memory node", grants::stays_on_its_slice),
    ("a 9 MiB ping-pong passes between two containers", grants::ping_pong_passes),
    ("a lower memlock limit stops that buffer's registration", grants::a_low_limit_stops_registration),
    ("topo-exec binds two ranks to their own pairs", grants::ranks_get_their_own_pairs),
    ("verify's script measures a rail with perftest, and fails a slow one", perftest::measures_a_rail),
    ("ipvlan: two pods talk over their own NICs, and the host's stay as they are", ipvlan::pods_talk),
    ("ipvlan: an address comes back after its pod died unseen", ipvlan::addresses_come_back),
    ("ipvlan: perftest passes between two pods", ipvlan::perftest_passes),
    ("a bond's members each hear their switch, and pods share the bond through ipvlan", neighbors::a_bond_is_heard_and_shared),
    ("a NIC moves into a pod and back with all its configuration", moves::goes_and_returns_whole),
    ("a NIC is restored after its pod died unseen", moves::returns_after_its_namespace_died),
    ("a moved NIC's pair stays healthy", moves::its_pair_stays_healthy),
    ("a ping-pong passes between two pods over moved NICs", moves::ping_pong_passes),
    ("exclusive RDMA mode is noticed", exclusive::is_noticed),
    ("exclusive: verbs find a device only while it is lent", exclusive::verbs_find_only_a_lent_device),
    ("exclusive: a ping-pong passes between two pods with lent devices", exclusive::ping_pong_passes),
    ("exclusive: a device returns after its pod died unseen", exclusive::a_device_returns_after_its_namespace_died),
    ("exclusive: a NIC moves with both device and interface", exclusive::a_device_goes_with_its_interface),
];

fn main() -> Result<ExitCode> {
    // The checks reconfigure the machine that they run on.
    let kernel_options = fs::read_to_string("/proc/cmdline")?;
    let is_guest = kernel_options
        .split_whitespace()
        .any(|it| it == "topo.guest");
    ensure!(
        is_guest,
        "this runs only in the guest of `cargo xtask guest`"
    );

    println!("Linux {}", shell::sh("uname -r")?);
    server::bring_up().context("cannot bring the NICs up")?;
    let mut failed = run(BARE);
    gpu_driver::pretend().context("cannot dress the GPUs")?;
    failed += run(WITH_GPU_DRIVER);

    let passed = BARE.len() + WITH_GPU_DRIVER.len() - failed;
    println!("{passed} passed, {failed} failed");
    Ok(u8::from(failed > 0).into())
}

/// Returns how many failed.
fn run(checks: &[Check]) -> usize {
    let mut failed = 0;
    for (name, check) in checks {
        let began = Instant::now();
        let outcome = check();
        let seconds = began.elapsed().as_secs();
        match outcome {
            Ok(()) => println!("ok    {name} ({seconds} s)"),
            Err(error) => {
                let cause = format!("{error:#}").replace('\n', "\n      ");
                println!("FAIL  {name} ({seconds} s)\n      {cause}");
                failed += 1;
            }
        }
    }
    failed
}

/// Like `assert_eq!`, but a difference fails only the check.
fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    ensure!(
        found == expected,
        "{what}:\n   found {found:?}\nexpected {expected:?}"
    );
    Ok(())
}
