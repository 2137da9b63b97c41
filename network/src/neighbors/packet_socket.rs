//! A socket that receives one interface's frames of one protocol.

#![allow(unsafe_code, reason = "rustix has no link-layer addresses")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{c_int, packet_mreq, sockaddr_ll, socklen_t};

/// Room for a few frames.
const BUFFER_BYTES: c_int = 16 << 10;

/// It belongs to the network namespace that it was opened in, and keeps that alive.
pub struct PacketSocket(OwnedFd);

impl PacketSocket {
    /// Joins `group`, since a NIC filters the multicast frames that nobody has asked for.
    pub fn open(index: u32, protocol: u16, group: [u8; 6]) -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the descriptor is new, and nothing else owns it. With protocol 0 it gets no frame before it is bound.
        let socket =
            Self(unsafe { OwnedFd::from_raw_fd(checked(libc::socket(libc::AF_PACKET, kind, 0))?) });
        socket.set(libc::SOL_SOCKET, libc::SO_RCVBUF, &BUFFER_BYTES)?;
        let address = link_address(index, protocol);
        // SAFETY: the address has that size, and outlives the call.
        checked(unsafe {
            libc::bind(
                socket.0.as_raw_fd(),
                (&raw const address).cast(),
                size(&address),
            )
        })?;
        let mut membership = packet_mreq {
            mr_ifindex: address.sll_ifindex,
            mr_type: libc::PACKET_MR_MULTICAST as u16,
            mr_alen: group.len() as u16,
            mr_address: [0; 8],
        };
        membership.mr_address[..group.len()].copy_from_slice(&group);
        socket.set(libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)?;
        Ok(socket)
    }

    /// False for good once its interface has left the namespace.
    pub fn is_bound(&self) -> bool {
        let mut address = link_address(0, 0);
        let mut length = size(&address);
        // SAFETY: the kernel writes no more than `length` bytes.
        unsafe {
            libc::getsockname(
                self.0.as_raw_fd(),
                (&raw mut address).cast(),
                &raw mut length,
            )
        };
        address.sll_ifindex > 0
    }

    /// The start of the next frame, if one is waiting.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = rustix::io::read(&self.0, &mut *buffer).ok()?;
        buffer.get(..length)
    }

    fn set<T>(&self, level: c_int, option: c_int, value: &T) -> io::Result<()> {
        // SAFETY: the value has that size, and outlives the call.
        checked(unsafe {
            libc::setsockopt(
                self.0.as_raw_fd(),
                level,
                option,
                std::ptr::from_ref(value).cast(),
                size(value),
            )
        })
        .map(drop)
    }
}

fn link_address(index: u32, protocol: u16) -> sockaddr_ll {
    sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: index.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

fn size<T>(value: &T) -> socklen_t {
    size_of_val(value) as socklen_t
}

fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
