//! Unpacks Debian packages with a private apt, which installs nothing on the machine.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use topo_rig::{Run, debian_mirror};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Apt {
    state: TempDir,
}

impl Apt {
    /// Reads the indexes of `suites`, and keeps its files in `parent` until it is dropped.
    pub fn new(parent: &Path, suites: &[&str]) -> Result<Self> {
        let apt = Self {
            state: TempDir::new_in(parent)?,
        };
        let state = apt.state.path();
        let mirror = debian_mirror()?;
        let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        let sources: String = suites.iter().map(source).collect();
        fs::write(state.join("sources.list"), sources)?;
        fs::write(state.join("status"), "")?;
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir(state.join("empty"))?;
        let mut update = apt.command("apt-get");
        let updated = update.args(["update", "--error-on=any"]).run();
        updated.context("the guest is fetched with apt and debian-archive-keyring")?;
        Ok(apt)
    }

    /// Unpacks `packages` and all that they depend on.
    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) -> Result<()> {
        let archives = self.state.path().join("archives");
        fs::create_dir_all(archives.join("partial"))?;
        let mut install = self.command("apt-get");
        install.args(["install", "--yes", "--download-only"]);
        install.args(packages).run()?;
        extract(&archives, root)
    }

    /// Unpacks `packages` alone.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let archives = self.state.path().join("archives");
        fs::create_dir_all(&archives)?;
        let mut download = self.command("apt-get");
        download.current_dir(&archives).arg("download");
        download.args(packages).run()?;
        extract(&archives, root)
    }

    /// The packages that `package` depends on directly.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.command("apt-cache").args(["depends", package]).run()?;
        let lines = listing.lines().map(str::trim);
        let names = lines.filter_map(|line| line.strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C");
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::PreferencesParts", "empty"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", ""),
        ] {
            let path = self.state.path().join(name);
            command.arg(format!("-o{option}={}", path.display()));
        }
        command.args(["-oAPT::Install-Recommends=false", "-oDebug::NoLocking=true"]);
        command
    }
}

/// Extracts the packages in `archives`, and removes the folder.
fn extract(archives: &Path, root: &Path) -> Result<()> {
    for entry in fs::read_dir(archives)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            let mut dpkg = Command::new("dpkg-deb");
            dpkg.arg("--extract").arg(path).arg(root).run()?;
        }
    }
    Ok(fs::remove_dir_all(archives)?)
}
