//! A datagram socket with a nameless, abstract address. It carries the segment at start-up, and wake-ups after that.
//!
//! Unlike a futex, it can be slept on together with the other transports' descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
};

/// What a rank shows to be given the segment.
pub(super) type Secret = [u8; 16];

/// Says whether a wait for another member is to go on. That member may have died.
pub(super) type Patience<'a> = &'a dyn Fn() -> bool;

const ASK_EVERY_MS: u8 = 20;

/// The kernel names an unnamed socket with five hexadecimal digits.
const NAME_LEN: usize = 5;

pub(super) struct Doorbell {
    socket: OwnedFd,
    name: u64,
}

fn address(name: u64) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(&name.to_le_bytes()[..NAME_LEN])
}

fn datagram_socket() -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
}

fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

impl Doorbell {
    pub(super) fn new() -> io::Result<Self> {
        let socket = datagram_socket()?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
        let bound: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
        let digits = bound.as_abstract().filter(|name| name.len() == NAME_LEN).ok_or(Errno::EADDRNOTAVAIL)?;
        let mut name = [0; 8];
        name[..NAME_LEN].copy_from_slice(digits);
        Ok(Self { socket, name: u64::from_le_bytes(name) })
    }

    pub(super) fn name(&self) -> u64 {
        self.name
    }

    /// Rings another doorbell. One that is full is ringing already, and one that is gone has nobody to wake.
    #[cold]
    pub(super) fn ring(&self, name: u64) {
        let send = |from: &OwnedFd| socket::sendto(from.as_raw_fd(), &[0], &address(name)?, MsgFlags::MSG_DONTWAIT);
        // Datagrams count against their sender until they are read, and it has room for only some hundreds.
        if send(&self.socket) == Err(Errno::EAGAIN) {
            let _ = datagram_socket().and_then(|spare| send(&spare));
        }
    }

    pub(super) fn silence(&self) {
        while socket::recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT).is_ok() {}
    }

    /// Waits for a datagram for as long as the caller `is_patient`.
    fn await_datagram(&self, is_patient: Patience<'_>) -> nix::Result<()> {
        while uninterrupted(|| poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], ASK_EVERY_MS))? == 0 {
            is_patient().then_some(()).ok_or(Errno::ECANCELED)?;
        }
        Ok(())
    }

    /// Hands `file` to the first `guests` callers that know the `secret`.
    pub(super) fn serve(
        &self,
        file: BorrowedFd<'_>,
        secret: &Secret,
        mut guests: usize,
        is_patient: Patience<'_>,
    ) -> io::Result<()> {
        let (socket, files) = (self.socket.as_raw_fd(), [file.as_raw_fd()]);
        while guests > 0 {
            self.await_datagram(is_patient)?;
            let mut shown = Secret::default();
            if let (_, Some(guest)) = uninterrupted(|| socket::recvfrom::<UnixAddr>(socket, &mut shown))?
                && shown == *secret
            {
                let (data, rights) = ([IoSlice::new(secret)], [ControlMessage::ScmRights(&files)]);
                uninterrupted(|| socket::sendmsg(socket, &data, &rights, MsgFlags::empty(), Some(&guest)))?;
                guests -= 1;
            }
        }
        Ok(())
    }

    /// Gets the file from the doorbell `host`, which is in [`Doorbell::serve`] or soon will be.
    pub(super) fn fetch(&self, host: u64, secret: &Secret, is_patient: Patience<'_>) -> io::Result<OwnedFd> {
        let socket = self.socket.as_raw_fd();
        uninterrupted(|| socket::sendto(socket, secret, &address(host)?, MsgFlags::empty()))?;
        loop {
            self.await_datagram(is_patient)?;
            let (mut shown, mut control) = (Secret::default(), nix::cmsg_space!(RawFd));
            let files: Vec<RawFd> = uninterrupted(|| {
                let mut data = [IoSliceMut::new(&mut shown)];
                let reply = socket::recvmsg::<()>(socket, &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
                Ok(match reply.cmsgs()?.next() {
                    Some(ControlMessageOwned::ScmRights(files)) => files,
                    _ => Vec::new(),
                })
            })?;
            // SAFETY: the kernel has just opened these descriptors for us.
            let mut files: Vec<_> = files.into_iter().map(|file| unsafe { OwnedFd::from_raw_fd(file) }).collect();
            if let Some(file) = files.pop().filter(|_| shown == *secret) {
                return Ok(file);
            }
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn one_member_wakes_hundreds_before_any_has_run() {
        let (waker, sleepers) = (Doorbell::new().unwrap(), [(); 511].map(|()| Doorbell::new().unwrap()));
        sleepers.iter().for_each(|sleeper| waker.ring(sleeper.name()));
        let has_rung = |it: &&Doorbell| socket::recv(it.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT).is_ok();
        assert_eq!(sleepers.iter().filter(has_rung).count(), 511);
    }
}
