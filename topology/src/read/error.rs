//! Why input cannot be used.

use std::io;

/// Input that describes no machine. Each message is one line and leaves out the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file cannot be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file holds nothing.
    #[error("the file is empty")]
    Empty,
    /// The file is of no kind that Topo reads.
    #[error("not a .tar.gz of sysfs, hwloc XML, NCCL topology XML or a saved NodeTopology")]
    Foreign,
    /// The file should be an NCCL topology file and is not.
    #[error("not an NCCL topology file, whose outer element is <system>")]
    NotNccl,
    /// The folder or archive is not a machine's root.
    #[error("holds no sys/ folder with CPUs, PCI devices or GPUs in it")]
    NoSysfs,
    /// The archive ends early or is corrupt.
    #[error("the archive is truncated or damaged: {}", one_line(.0))]
    Archive(io::Error),
    /// A name or link in the archive leads out of it.
    #[error("the archive's entry {0:?} leads outside the archive")]
    Escape(String),
    /// The XML ends early or is malformed.
    #[error("the XML is truncated or malformed at line {line}: {}", one_line(.cause))]
    Xml {
        /// Where reading stopped.
        line: usize,
        /// What is wrong there.
        cause: String,
    },
    /// Well-formed input with a value that makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The input is past a limit.
    #[error("over the limit of {limit} {unit}")]
    Limit {
        /// The most that is read.
        limit: u64,
        /// Of what.
        unit: &'static str,
    },
}

impl ReadError {
    pub(crate) fn check(count: usize, limit: usize, unit: &'static str) -> Result<(), Self> {
        let within = count <= limit;
        let limit = limit as u64;
        within.then_some(()).ok_or(Self::Limit { limit, unit })
    }
}

impl From<crate::ParseError> for ReadError {
    fn from(error: crate::ParseError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Libraries quote the input in their messages.
fn one_line(cause: &impl ToString) -> String {
    crate::printable(&cause.to_string().chars().take(160).collect::<String>())
}
