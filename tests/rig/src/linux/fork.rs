//! A process cannot move to another pid namespace; only its children are born there. These
//! functions supply that further fork, and return in the child alone.
//!
//! They run just before `exec`, in a process with one thread. It may be the fork of one with more,
//! so they neither allocate nor lock.
#![allow(unsafe_code)]

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setsid};

const RELAYED_SIGNALS: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// The parent exits at once, and the child keeps neither its terminal nor its stray files.
pub fn fork_and_detach() -> nix::Result<()> {
    if fork_once()?.is_parent() {
        exit(0);
    }
    close_range(3, libc::CLOSE_RANGE_CLOEXEC);
    setsid().map(drop)
}

/// The parent stands in for the child: it passes signals down and the exit status up.
pub fn fork_and_relay() -> nix::Result<()> {
    let signals = SigSet::from_iter(RELAYED_SIGNALS) | Signal::SIGCHLD;
    signals.thread_block()?;
    match fork_once()? {
        ForkResult::Parent { child } => exit(relay(child, &signals).unwrap_or(1)),
        ForkResult::Child => {
            // SIGKILL cannot be relayed, and it is what `Child::kill` sends.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            signals.thread_unblock()
        }
    }
}

/// Has the kernel reap this process's children, also after `exec`. That is all an init must do.
pub fn reap_children_automatically() -> nix::Result<()> {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }.map(drop)
}

/// Returns the child's exit code, in a shell's terms if a signal ended it.
fn relay(child: Pid, signals: &SigSet) -> nix::Result<i32> {
    // Whoever spawned us waits for pipes to close, and only the child has a use for them.
    close_range(0, 0);
    let inbox = SignalFd::new(signals)?;
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => return Ok(code),
            WaitStatus::Signaled(_, signal, _) => return Ok(128 + signal as i32),
            _ => {}
        }
        // What the terminal sends has reached the child already.
        if let Some(received) = inbox.read_signal()?
            && received.ssi_code == libc::SI_USER
        {
            kill(child, Signal::try_from(received.ssi_signo as i32)?)?;
        }
    }
}

fn fork_once() -> nix::Result<ForkResult> {
    // SAFETY: the process is about to `exec` and has a single thread.
    unsafe { fork() }
}

fn close_range(first: libc::c_uint, flags: libc::c_uint) {
    // SAFETY: the files' owners never run again, since both callers go on to `exec` or `_exit`.
    unsafe { libc::syscall(libc::SYS_close_range, first, libc::c_uint::MAX, flags) };
}

fn exit(code: i32) -> ! {
    // SAFETY: it only ends the process, and skips the handlers that belong to the original.
    unsafe { libc::_exit(code) }
}
