//! The system's packages that the tests use.

use std::process::Command;

use anyhow::Result;
use topo_image::Run;

use crate::run;

/// By their names in Debian and Ubuntu.
const PACKAGES: [&str; 15] = [
    // It strips the image's programs.
    "binutils",
    // These show the page.
    "chromium",
    "fonts-liberation",
    // It checks the simulated machines.
    "hwloc-nox",
    // These play an InfiniBand fabric, and ask it.
    "ibsim-utils",
    "infiniband-diags",
    "iproute2",
    // lldpd needs these. It is unpacked and not installed, since its service would speak on this machine's links.
    "libbsd0",
    "libevent-2.1-7",
    "libsnmp40",
    // These start topo-exec.
    "mpich",
    "openmpi-bin",
    // It says which transports a pod keeps.
    "ucx-utils",
    // It reads the rules for NICs.
    "udev",
    // It has unshare, nsenter and fallocate.
    "util-linux",
];

/// Installs those that are missing, which takes root. Without apt it only names them.
pub fn install() -> Result<()> {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${Package} ${db:Status-Status}\n"]);
    let (Ok(known), Ok(_)) = (query.run(), apt_get("--version").run()) else {
        eprintln!(
            "This system has no apt, so install its equivalents of these packages: {}. \
             A test that lacks its tool prints SKIPPED.",
            PACKAGES.join(", ")
        );
        return Ok(());
    };
    let missing = missing(&known);
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing what the tests need: {}.", missing.join(", "));
    run(&mut apt_get("update"))?;
    run(apt_get("install")
        .args(["--yes", "--no-install-recommends"])
        .args(missing))
}

fn apt_get(action: &str) -> Command {
    let mut apt = Command::new("apt-get");
    apt.args([action, "--quiet"])
        .env("DEBIAN_FRONTEND", "noninteractive");
    apt
}

/// `known` has a line for each package, with its name and its state.
fn missing(known: &str) -> Vec<&'static str> {
    let installed = Vec::from_iter(
        known
            .lines()
            .filter_map(|line| line.strip_suffix(" installed")),
    );
    Vec::from_iter(
        PACKAGES
            .into_iter()
            .filter(|name| !installed.contains(name)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_missing_unless_it_is_fully_installed() {
        let missing = missing("binutils installed\nudev half-installed\nmpich-doc installed\n");
        assert!(!missing.contains(&"binutils"));
        assert!(missing.contains(&"udev") && missing.contains(&"mpich"));
    }
}
