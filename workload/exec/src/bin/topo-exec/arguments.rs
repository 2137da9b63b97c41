//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

pub const HELP: &str = "\
Binds a local rank to its own pair's cores and NIC, and runs it.

Usage: topo-exec [OPTION]... [--] COMMAND [ARGUMENT]...

  --show             Print the binding: on stderr, or without a command on stdout
  --allocation FILE  Read the pairs from FILE instead of /opt/topo/allocation.json
  -h, --help         Print this help
  -V, --version      Print the version

Start it once for each rank, under torchrun --no-python, mpirun, mpiexec or srun.
If it cannot bind, it warns and runs the command all the same.
It exits with 125 for bad options, 126 if the command cannot run, 127 if it is not found.";

pub enum Request {
    Help,
    Version,
    Bind(Options),
}

pub struct Options {
    pub allocation: PathBuf,
    pub show: bool,
    /// Empty only with `show`.
    pub command: Vec<OsString>,
}

/// Options end at the first word that is none, so the command keeps its own.
pub fn parse(words: impl Iterator<Item = OsString>) -> Result<Request, String> {
    let mut words = words.peekable();
    let mut allocation = PathBuf::from("/opt/topo/allocation.json");
    let mut show = false;
    while let Some(option) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        match option.to_str() {
            Some("--") => break,
            Some("-h" | "--help") => return Ok(Request::Help),
            Some("-V" | "--version") => return Ok(Request::Version),
            Some("--show") => show = true,
            Some("--allocation") => {
                allocation = words.next().ok_or("--allocation needs a file")?.into();
            }
            other => match other.and_then(|text| text.strip_prefix("--allocation=")) {
                Some(file) => allocation = file.into(),
                None => return Err(format!("unknown option {}", option.display())),
            },
        }
    }
    let command = Vec::from_iter(words);
    if command.is_empty() && !show {
        return Err("no command given".to_owned());
    }
    Ok(Request::Bind(Options {
        allocation,
        show,
        command,
    }))
}
