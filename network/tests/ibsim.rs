//! The question to an InfiniBand switch, against ibsim with a real fabric and beside `smpquery`.
#![cfg(test)]

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use topo_rig::{Run, wait_for};

const SHIM: &str = "/usr/lib/x86_64-linux-gnu/umad2sim/libumad2sim.so";
const TEST: &str = "each_adapter_finds_the_switch_and_port_that_smpquery_does";

struct Simulator(Child);

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The shim takes the header's size from libibumad, which learns it only as it opens a port itself.
#[allow(unsafe_code, reason = "it calls a library that the shim has loaded")]
fn choose_the_long_header() {
    // SAFETY: that is the function's signature, and with no name it opens the first device.
    unsafe {
        let open: Option<extern "C" fn(*const libc::c_char, libc::c_int) -> libc::c_int> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"umad_open_port".as_ptr()));
        libc::close(open.unwrap()(std::ptr::null(), 0));
    }
}

#[test]
#[ignore = "needs ibsim"]
fn each_adapter_finds_the_switch_and_port_that_smpquery_does() -> Result<()> {
    // The shim must be in a process from its start, so the test runs itself.
    if std::env::var_os("SIM_HOST").is_some() {
        choose_the_long_header();
        let found = topo_network::infiniband_neighbor(Path::new("/dev/infiniband/umad0"), 1)
            .context("no answer")?;
        println!("\nfound: {} {found}", found.switch);
        return Ok(());
    }
    let Some(fabric) = topo_sim::corpus("../fabric/ndr-rail-optimised.ibnetdiscover") else {
        return Ok(());
    };
    let (folder, socket) = (tempfile::tempdir()?, format!("topo-{}", std::process::id()));
    let mut ibsim = Command::new("ibsim");
    ibsim
        .args(["-s", "-n", "-N", "4096", "-S", "512", "-P", "65536"])
        .arg(&fabric)
        .env("IBSIM_SOCKNAME", &socket);
    let _simulator = Simulator(
        ibsim
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("ibsim")?,
    );
    let on = |adapter: &str, program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder.path());
        command
            .envs([
                ("LD_PRELOAD", SHIM),
                ("SIM_HOST", adapter),
                ("IBSIM_SOCKNAME", &socket),
            ])
            .run()
    };
    let smpquery = |adapter, what| on(adapter, Path::new("smpquery"), &["-D", what, "0,1"]);

    let text = std::fs::read_to_string(&fabric)?;
    let adapters = text
        .lines()
        .filter(|line| line.starts_with("Ca") && line.contains("-dgx-"));
    let adapters = Vec::from_iter(
        adapters
            .step_by(25)
            .filter_map(|line| line.split('"').nth(1)),
    );
    assert!(adapters.len() > 10);
    wait_for("ibsim", Duration::from_secs(60), || {
        smpquery(adapters[0], "nodeinfo")
    })?;
    for adapter in adapters {
        let said = smpquery(adapter, "nodeinfo")? + &smpquery(adapter, "nodedesc")?;
        let field = |name: &str| {
            said.lines()
                .find_map(|line| Some(line.strip_prefix(name)?.trim_start_matches('.')))
                .unwrap()
        };
        let name = field("Node Description:").split([';', ':']).nth(1).unwrap();
        let own = on(
            adapter,
            &std::env::current_exe()?,
            &["--exact", TEST, "--include-ignored", "--nocapture"],
        )?;
        assert!(
            own.contains(&format!(
                "found: {} {name} port {}\n",
                field("Guid:"),
                field("LocalPort:")
            )),
            "{own}{said}"
        );
    }
    Ok(())
}
