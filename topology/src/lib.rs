//! Reads a machine and decides which GPU, NIC and CPUs belong together.
