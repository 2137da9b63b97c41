//! Input past these limits is refused. Each is well above any real machine.

pub const FILE_BYTES: u64 = 32 << 20;
pub const UNPACKED_BYTES: u64 = 512 << 20;
/// From one folder or archive, with each file counted as often as it is read.
pub const READ_BYTES: usize = 256 << 20;
pub const ARCHIVE_ENTRIES: usize = 1_000_000;
/// Levels of XML elements, or of folders in an archive.
pub const DEPTH: usize = 64;
pub const XML_ELEMENTS: usize = 500_000;
pub const CPUS: usize = crate::cpuset::MAX_CPUS as usize;
pub const GPUS: usize = 64;
pub const PARTITIONS_PER_GPU: usize = 64;
pub const KFD_NODES: usize = GPUS * PARTITIONS_PER_GPU;
pub const NICS: usize = 256;
/// Each of a NIC's pairs has a copy of its name.
pub const NAME_BYTES: usize = 255;
pub const DRIVES: usize = 1024;
/// GPUs, NICs and drives together, before virtual functions and plain NICs are left out.
pub const PCI_FUNCTIONS: usize = 8192;
/// The kernel's own limit.
pub const NUMA_NODES: usize = 1024;
/// One file of sysfs or procfs. The routing table is the largest.
pub const ATTRIBUTE_BYTES: u64 = 4 << 20;
