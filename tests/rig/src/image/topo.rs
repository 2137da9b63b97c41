//! Topo's own image, from source.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Image;
use crate::{Run, files};

/// The name under which tests and the demo load Topo's image.
pub const TOPO_IMAGE: &str = concat!("localhost/topo:", env!("CARGO_PKG_VERSION"));

/// Each of these packages has one binary of the same name.
const PACKAGES: [&str; 3] = ["topo-node-agent", "topo-device-plugin", "topo-operator"];
/// This one runs in users' images, whatever libraries they have.
const STATIC_PACKAGE: &str = "topo-exec";

/// How Cargo compiles the programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Quick to build.
    Debug,
    /// Fit to ship.
    Release,
}

/// Compiles Topo's programs and packs them as the image `name`, usually [`TOPO_IMAGE`]. Returns
/// the archive, which is `output` or else lies beside the programs in Cargo's target directory.
pub fn build_topo_image(profile: Profile, name: &str, output: Option<&Path>) -> Result<PathBuf> {
    let mut image = Image::new(name)?;
    let messages = cargo("build", &PACKAGES, profile).run()?;
    for package in PACKAGES {
        image.add_binary(&executable(&messages, package)?)?;
    }
    // Cargo keeps this build beside the dynamic one, and links the last asked for into place.
    let messages = cargo("rustc", &[STATIC_PACKAGE], profile)
        .args([
            "--bin",
            STATIC_PACKAGE,
            "--",
            "-Ctarget-feature=+crt-static",
        ])
        .run()?;
    let binary = executable(&messages, STATIC_PACKAGE)?;
    image.add_static_binary(&binary)?;
    image.add_file(
        Path::new("/usr/bin").join(topo_profiler::LIBRARY),
        files::read(build_profiler()?)?,
    );
    let archive = output.map_or_else(|| binary.with_file_name("topo-image.tar"), Path::to_owned);
    image.write(&archive)?;
    Ok(archive)
}

/// Compiles the profiler plugin, always as it is shipped, and returns the library.
pub fn build_profiler() -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let options = [
        "--lib",
        "--crate-type=cdylib",
        "--features=plugin",
        "--profile=plugin",
    ];
    // The library unloads a plugin with its last communicator, and this one has a thread.
    let messages = cargo("rustc", &["topo-profiler"], Profile::Debug)
        .args(options)
        .args(["--", "-Clink-arg=-Wl,-z,nodelete"])
        .run()?;
    let artifacts = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let library = artifacts
        .flat_map(|artifact| artifact.filenames)
        .find(|path| path.ends_with(topo_profiler::LIBRARY));
    library.context("cargo built no profiler")
}

fn cargo(action: &str, packages: &[&str], profile: Profile) -> Command {
    let mut cargo = crate::cargo();
    cargo
        .args([action, "--message-format=json-render-diagnostics"])
        .args(
            packages
                .iter()
                .map(|package| format!("--package={package}")),
        )
        .args((profile == Profile::Release).then_some("--release"))
        .stderr(Stdio::inherit());
    cargo
}

/// Where Cargo's messages say that it put the binary `name`.
fn executable(messages: &str, name: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .map(|artifact| artifact.executable)
        .find(|path| path.ends_with(name))
        .with_context(|| format!("cargo built no program named {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_binary_among_other_messages() {
        let messages = r#"{"reason": "compiler-artifact", "executable": null}
            {"reason": "compiler-artifact", "executable": "/target/debug/agent"}
            {"reason": "build-finished", "success": true}"#;
        let found = executable(messages, "agent").unwrap();
        assert_eq!(found, Path::new("/target/debug/agent"));
        assert!(executable(messages, "gent").is_err());
    }
}
