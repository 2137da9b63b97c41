//! A network namespace, worked on from outside.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;

use netlink_sys::protocols::NETLINK_ROUTE;
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::socket::Socket;

/// An open network namespace. The kernel does not destroy it while this exists.
pub struct Namespace {
    file: File,
    pub(super) socket: Socket,
}

impl Namespace {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let socket = inside(&file, || Socket::open(NETLINK_ROUTE))?;
        Ok(Self { file, socket })
    }

    /// None if the file is gone, or is the plain one that an unmounted namespace leaves behind.
    pub fn open_if_alive(path: &Path) -> io::Result<Option<Self>> {
        match Self::open(path) {
            Ok(namespace) => Ok(Some(namespace)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::INVAL | Errno::SRCH) => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub fn is(&self, other: &Self) -> io::Result<bool> {
        let (this, other) = (self.file.metadata()?, other.file.metadata()?);
        Ok((this.dev(), this.ino()) == (other.dev(), other.ino()))
    }

    /// Whether `path` still leads to it.
    pub fn is_at(&self, path: &Path) -> bool {
        let id = |file: std::fs::Metadata| (file.dev(), file.ino());
        self.file
            .metadata()
            .map(id)
            .is_ok_and(|own| path.metadata().map(id).ok() == Some(own))
    }

    /// How a netlink request names it.
    pub(super) fn descriptor(&self) -> u32 {
        self.file.as_raw_fd().cast_unsigned()
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        inside(&self.file, work)
    }
}

/// Uses a thread of its own, so that the caller's cannot be left in the wrong namespace.
fn inside<T: Send>(file: &File, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let visitor = thread::Builder::new().spawn_scoped(scope, || {
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })?;
        let panicked = |_| io::Error::other("a thread panicked");
        visitor.join().map_err(panicked)?
    })
}
