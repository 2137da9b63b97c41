//! Builds the page in `ui/` with npm.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for input in ["index.html", "package-lock.json", "src", "vite.config.ts"] {
        println!("cargo::rerun-if-changed=ui/{input}");
    }
    // Builds of other profiles use the same packages.
    let turn = File::open("ui/package.json")?;
    turn.lock()?;
    let changed = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if changed("ui/node_modules/.package-lock.json") < changed("ui/package-lock.json") {
        npm(&["ci", "--no-audit", "--no-fund", "--ignore-scripts"])?;
    }
    let output = Path::new(&std::env::var("OUT_DIR")?).join("page");
    Ok(npm(&[
        "run",
        "build",
        "--",
        "--outDir",
        &output.to_string_lossy(),
    ])?)
}

fn npm(arguments: &[&str]) -> Result<(), String> {
    match Command::new("npm")
        .args(arguments)
        .current_dir("ui")
        .status()
    {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("npm {} has failed ({status})", arguments[0])),
        Err(error) => Err(format!(
            "the operator's page needs Node.js 20.19 or later, with npm: {error}"
        )),
    }
}
