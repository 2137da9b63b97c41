//! Reads a machine from sysfs, an archive of it, hwloc XML or NCCL topology XML.

mod archive;
mod device_files;
mod error;
mod hwloc;
pub(crate) mod identify;
mod limits;
mod metered;
mod model_name;
pub(crate) mod nccl;
mod overlay;
mod platform;
pub mod snapshot;
mod sysfs;
mod tree;
mod vpd;
mod xml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use device_files::{NVIDIA_DRIVER_ROOTS, find_device_files};
pub use error::ReadError;
pub use overlay::Overlay;
pub use platform::platform;
pub use sysfs::{
    Known, NvidiaInformation, NvmlGpu, VirtualFunction, amd_readings, health_signals, port_reading,
    virtual_functions, vitals,
};
pub use tree::{Folder, Tree};

use crate::Machine;

const STANDARD_INPUT: &str = "-";

/// What a path turned out to hold.
#[derive(Debug)]
pub enum Source {
    /// A description of hardware.
    Machine(Machine),
    /// The YAML or JSON text of a Kubernetes object, which this crate does not know.
    Saved(String),
}

/// A folder, file or stream that may describe a machine.
pub struct Input<'a>(Content<'a>);

enum Content<'a> {
    Files(Box<dyn Tree + 'a>),
    Text(String),
}

impl<'a> Input<'a> {
    /// Opens a folder that holds `sys/`, any file, or `-` for standard input.
    pub fn open(path: &'a Path) -> Result<Self, ReadError> {
        if path.is_dir() && path != STANDARD_INPUT {
            return Ok(Self(Content::Files(Box::new(Folder(path)))));
        }
        Self::of(&file(path)?)
    }

    /// Takes the content of any file.
    pub fn of(content: &[u8]) -> Result<Self, ReadError> {
        if content.starts_with(archive::GZIP_MAGIC) {
            return snapshot::unpack(content).map(Self);
        }
        text(content).map(Content::Text).map(Self)
    }

    /// What it describes.
    pub fn read(&self) -> Result<Source, ReadError> {
        let text = match &self.0 {
            Content::Files(tree) => {
                let machine = metered::within_limit(&**tree, |tree| whole(tree, &Known::default()));
                return machine.map(Source::Machine);
            }
            Content::Text(text) => text,
        };
        let machine = match xml::parse(text, &["topology", "system"])? {
            Some(root) if root.name == "topology" => hwloc::read(&root)?,
            Some(root) => nccl::read(&root)?,
            None if text.contains("NodeTopology") => return Ok(Source::Saved(text.clone())),
            None => return Err(ReadError::Foreign),
        };
        checked(machine).map(Source::Machine)
    }

    /// A [`snapshot`] of its files, if it is made of files that one can stand in for.
    pub fn snapshot(&self) -> Result<Option<Vec<u8>>, ReadError> {
        match &self.0 {
            Content::Files(tree) => metered::within_limit(&**tree, snapshot::of_files),
            Content::Text(_) => Ok(None),
        }
    }
}

/// Reads a folder that holds `sys/`, or any file that describes a machine.
pub fn source(path: &Path) -> Result<Source, ReadError> {
    Input::open(path)?.read()
}

/// Reads the content of a file that describes a machine.
pub fn bytes(content: &[u8]) -> Result<Source, ReadError> {
    Input::of(content)?.read()
}

/// Reads the sysfs and procfs under `root`.
pub fn host(root: &Path, known: &Known) -> Result<Machine, ReadError> {
    whole(&Folder(root), known)
}

fn whole(tree: &dyn Tree, known: &Known) -> Result<Machine, ReadError> {
    let mut machine = files(tree, known)?;
    machine.platform = Some(Box::new(platform(tree, &machine, known)));
    Ok(machine)
}

/// Reads the sysfs and procfs in `tree`, without the [`platform`], which takes longer.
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
    let cores = machine.numa_nodes.iter().flat_map(|node| &node.cores);
    ReadError::check(
        cores.map(|core| core.len().max(1)).sum(),
        limits::CPUS,
        "CPUs",
    )?;
    let caches = machine.numa_nodes.iter().map(|node| node.l3_groups.len());
    ReadError::check(caches.sum(), limits::CPUS, "L3 caches")?;
    for nic in &machine.nics {
        let address = nic.address.to_string();
        for name in nic.rdma_device.iter().chain(&nic.netdev).chain([&address]) {
            ReadError::check(name.len(), limits::NAME_BYTES, "bytes for a NIC's name")?;
        }
    }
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

/// Any file of text, within the limit on a file's size. `-` is standard input.
pub fn text_file(path: &Path) -> Result<String, ReadError> {
    text(&file(path)?)
}

fn file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let mut content = Vec::new();
    let reader: Box<dyn Read> = match path == STANDARD_INPUT {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path)?),
    };
    reader
        .take(limits::FILE_BYTES + 1)
        .read_to_end(&mut content)?;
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
