//! Sends subnet management packets through one of the kernel's `umad` devices.

// ibsim stands in for the device by replacing the C library's functions, but not those that Rust's own files use.
#![allow(unsafe_code, reason = "it calls the C library itself")]

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::c_int;
use topo_topology::fabric::Neighbor;
use topo_topology::fabric::smp::{self, Packet};

const IB_USER_MAD_REGISTER_AGENT: u32 = 0xc01c_1b01;
/// It chooses the header of 64 bytes.
const IB_USER_MAD_ENABLE_PKEY: u32 = 0x1b03;
const TIMEOUT_MS: u32 = 200;
const RETRIES: u32 = 2;
/// The kernel hands a packet back once it has timed out, which is long before this.
const PATIENCE_MS: c_int = 2000;
const PERMISSIVE_LID: u16 = 0xffff;

/// The kernel's `ib_user_mad_reg_req`.
#[repr(C)]
#[derive(Default)]
struct Registration {
    id: u32,
    method_mask: [u32; 4],
    queue_pair: u8,
    class: u8,
    class_version: u8,
    rest: [u8; 5],
}

/// Its `ib_user_mad`.
#[repr(C)]
struct Datagram {
    id: u32,
    status: u32,
    timeout_ms: u32,
    retries: u32,
    length: u32,
    queue_pair_and_key: [u32; 2],
    lid: u16,
    rest: [u8; 34],
    packet: Packet,
}

struct Device(c_int);

/// The switch at the port whose `umad` device this is. None if it does not answer, or the device refuses.
pub fn infiniband_neighbor(device: &Path, port: u8) -> Option<Neighbor> {
    let device = Device::open(device)?;
    let agent = device.register()?;
    smp::ask(port, |packet| device.exchange(agent, packet))
}

impl Device {
    fn open(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path ends in a zero, and outlives the call.
        let descriptor = unsafe {
            libc::open(
                path.as_ptr(),
                libc::O_RDWR | libc::O_NONBLOCK | libc::O_CLOEXEC,
            )
        };
        (descriptor >= 0).then(|| Self(descriptor))
    }

    /// It asks for no method, so it gets only its own answers, and takes nothing from a subnet manager.
    fn register(&self) -> Option<u32> {
        let mut request = Registration {
            class: smp::CLASS,
            class_version: smp::VERSION,
            ..Registration::default()
        };
        // SAFETY: the first takes no argument, and the second this structure.
        let is_done = unsafe {
            libc::ioctl(self.0, IB_USER_MAD_ENABLE_PKEY as _, 0_usize) == 0
                && libc::ioctl(self.0, IB_USER_MAD_REGISTER_AGENT as _, &raw mut request) == 0
        };
        is_done.then_some(request.id)
    }

    fn exchange(&self, agent: u32, packet: &Packet) -> Option<Packet> {
        let mut datagram = Datagram {
            id: agent,
            status: 0,
            timeout_ms: TIMEOUT_MS,
            retries: RETRIES,
            length: 0,
            queue_pair_and_key: [0; 2],
            lid: PERMISSIVE_LID,
            rest: [0; _],
            packet: *packet,
        };
        let (size, mut wait) = (
            size_of::<Datagram>(),
            libc::pollfd {
                fd: self.0,
                events: libc::POLLIN,
                revents: 0,
            },
        );
        // SAFETY: the datagram has that size and no padding, and any bytes are valid in it.
        let is_whole = unsafe {
            libc::write(self.0, (&raw const datagram).cast(), size) == size.cast_signed()
                && libc::poll(&raw mut wait, 1, PATIENCE_MS) == 1
                && libc::read(self.0, (&raw mut datagram).cast(), size) == size.cast_signed()
        };
        (is_whole && datagram.status == 0).then_some(datagram.packet)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::close(self.0) };
    }
}
