//! Reads a machine from sysfs, an archive of it, hwloc XML or NCCL topology XML.

mod archive;
mod device_files;
mod error;
mod hwloc;
mod identify;
mod limits;
mod model_name;
mod nccl;
mod overlay;
mod sysfs;
mod tree;
mod xml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use device_files::{NVIDIA_DRIVER_ROOTS, find_device_files};
pub use error::ReadError;
pub use overlay::Overlay;
pub use sysfs::{
    Known, NvidiaInformation, NvmlGpu, VirtualFunction, amd_readings, port_reading,
    virtual_functions, vitals,
};
pub use tree::{Folder, Tree};

use crate::Machine;

/// What a path turned out to hold.
#[derive(Debug)]
pub enum Source {
    /// A description of hardware.
    Machine(Machine),
    /// The YAML or JSON text of a Kubernetes object, which this crate does not know.
    Saved(String),
}

/// Reads a folder that holds `sys/`, or any file that describes a machine.
pub fn source(path: &Path) -> Result<Source, ReadError> {
    if path.is_dir() {
        return host(path, &Known::default()).map(Source::Machine);
    }
    bytes(&file(path)?)
}

/// Reads the content of a file that describes a machine.
pub fn bytes(content: &[u8]) -> Result<Source, ReadError> {
    if content.starts_with(archive::GZIP_MAGIC) {
        let machine = sysfs::read(&archive::Archive::unpack(content)?, &Known::default())?;
        return checked(machine).map(Source::Machine);
    }
    let text = text(content)?;
    let machine = match xml::parse(&text, &["topology", "system"])? {
        Some(root) if root.name == "topology" => hwloc::read(&root)?,
        Some(root) => nccl::read(&root)?,
        None if text.contains("NodeTopology") => return Ok(Source::Saved(text)),
        None => return Err(ReadError::Foreign),
    };
    checked(machine).map(Source::Machine)
}

/// Reads the sysfs and procfs under `root`.
pub fn host(root: &Path, known: &Known) -> Result<Machine, ReadError> {
    files(&Folder(root), known)
}

/// Reads the sysfs and procfs in `tree`.
pub fn files(tree: &dyn Tree, known: &Known) -> Result<Machine, ReadError> {
    checked(sysfs::read(tree, known)?)
}

/// Puts a machine from any source in order, and refuses one that is past the limits.
pub fn checked(mut machine: Machine) -> Result<Machine, ReadError> {
    ReadError::check(machine.gpus.len(), limits::GPUS, "GPUs")?;
    ReadError::check(machine.nics.len(), limits::NICS, "NICs")?;
    ReadError::check(machine.drives.len(), limits::DRIVES, "drives")?;
    ReadError::check(machine.numa_nodes.len(), limits::NUMA_NODES, "NUMA nodes")?;
    let cpus = machine.numa_nodes.iter().map(|node| node.cpus.len());
    ReadError::check(cpus.sum(), limits::CPUS, "CPUs")?;
    for gpu in &machine.gpus {
        let limit = limits::PARTITIONS_PER_GPU;
        ReadError::check(gpu.partitions.len(), limit, "partitions of one GPU")?;
    }
    for location in machine.locations() {
        ReadError::check(location.pcie_path.len(), limits::DEPTH, "levels of bridges")?;
    }
    machine.normalize();
    Ok(machine)
}

fn file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let mut content = Vec::new();
    let mut reader = File::open(path)?.take(limits::FILE_BYTES + 1);
    reader.read_to_end(&mut content)?;
    if content.len() as u64 > limits::FILE_BYTES {
        return Err(ReadError::Limit {
            limit: limits::FILE_BYTES >> 20,
            unit: "MiB for a file",
        });
    }
    Ok(content)
}

fn text(content: &[u8]) -> Result<String, ReadError> {
    let (text, ..) = encoding_rs::UTF_8.decode(content);
    if text.trim().is_empty() {
        return Err(ReadError::Empty);
    }
    Ok(text.into_owned())
}
