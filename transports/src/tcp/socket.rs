//! The system calls on sockets. None of them blocks or raises `SIGPIPE`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::{Ports, Scope, outage};
use crate::occupy_standard_descriptors;

fn open(address: SocketAddr) -> io::Result<Socket> {
    occupy_standard_descriptors();
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Accepted sockets inherit these from the listener.
    socket.set_tcp_nodelay(true)?;
    if address.ip().is_loopback() {
        // Within a host there is no congestion, and a default that paces packets, such as BBR, only adds timers.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

/// If it `is_reused`, the port may be one on which connections of an earlier job are still winding down.
fn bind(scope: Scope, port: u16, is_reused: bool) -> io::Result<Socket> {
    let (socket, ip): (_, IpAddr) = match scope {
        Scope::Loopback => (open((Ipv4Addr::LOCALHOST, 0).into())?, Ipv4Addr::LOCALHOST.into()),
        Scope::Hosts => match open((Ipv6Addr::UNSPECIFIED, 0).into()) {
            Ok(socket) => (socket.set_only_v6(false).map(|()| socket)?, Ipv6Addr::UNSPECIFIED.into()),
            Err(_) => (open((Ipv4Addr::UNSPECIFIED, 0).into())?, Ipv4Addr::UNSPECIFIED.into()),
        },
    };
    socket.set_reuse_address(is_reused)?;
    socket.bind(&SocketAddr::new(ip, port).into()).map(|()| socket)
}

/// Takes a port on which nothing will listen.
pub(super) fn hold_closed(ports: Ports) -> io::Result<Socket> {
    ports.take(|port| bind(Scope::Hosts, port, false))
}

pub(super) fn listen(scope: Scope, ports: Ports, link_timeout: Duration) -> io::Result<Socket> {
    ports.take(|port| {
        let socket = bind(scope, port, port != 0)?;
        socket.set_tcp_keepalive(&outage::keepalive(link_timeout))?;
        socket.listen(i32::MAX).map(|()| socket)
    })
}

pub(super) fn port(socket: &Socket) -> io::Result<u16> {
    Ok(socket.local_addr()?.as_socket().expect("a TCP socket has an IP address").port())
}

pub(super) fn accept(listener: &Socket) -> io::Result<Socket> {
    occupy_standard_descriptors();
    Ok(listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?.0)
}

/// Starts to connect. The outcome shows in the first read.
pub(super) fn dial(address: SocketAddr, link_timeout: Duration) -> io::Result<Socket> {
    let socket = open(address)?;
    socket.set_tcp_keepalive(&outage::keepalive(link_timeout))?;
    // The attempt then ends after 3 to 7 seconds. Dialling again finds a link that is back sooner than the kernel
    // would.
    let repeats: libc::c_int = 1;
    // SAFETY: the option is an `int`, and one is passed.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_SYNCNT, (&raw const repeats).cast(), 4)
    };
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

fn outcome(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn message(pieces: &[libc::iovec]) -> libc::msghdr {
    // SAFETY: a message header of zeros is an empty one.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (pieces.as_ptr().cast_mut(), pieces.len() as _);
    message
}

/// # Safety
///
/// The pieces are readable.
#[inline]
pub(super) unsafe fn write(socket: &Socket, pieces: &[libc::iovec]) -> io::Result<usize> {
    // SAFETY: the caller vouches for the pieces.
    outcome(unsafe {
        match pieces {
            [piece] => libc::send(socket.as_raw_fd(), piece.iov_base, piece.iov_len, libc::MSG_NOSIGNAL),
            _ => libc::sendmsg(socket.as_raw_fd(), &message(pieces), libc::MSG_NOSIGNAL),
        }
    })
}

/// # Safety
///
/// The pieces are writable.
#[inline]
pub(super) unsafe fn read(socket: &Socket, pieces: &[libc::iovec]) -> io::Result<usize> {
    // SAFETY: the caller vouches for the pieces.
    outcome(unsafe {
        match pieces {
            [piece] => libc::recv(socket.as_raw_fd(), piece.iov_base, piece.iov_len, 0),
            _ => libc::recvmsg(socket.as_raw_fd(), &mut message(pieces), 0),
        }
    })
}

/// Whether a connection runs over the loopback interface.
pub(super) fn is_loopback(socket: &Socket) -> bool {
    socket
        .local_addr()
        .ok()
        .and_then(|ours| ours.as_socket())
        .is_some_and(|ours| ours.ip().to_canonical().is_loopback())
}

/// Whether the other host has yet to confirm something written.
pub(super) fn is_unconfirmed(socket: &Socket) -> bool {
    let mut queued: libc::c_int = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) == 0 && queued > 0 }
}

/// How many tries in a row the other host has not answered, and how long ago it last did answer.
pub(super) fn unanswered(socket: &Socket) -> (u8, Duration) {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is plain numbers, and the kernel writes at most `len` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len);
        info
    };
    (info.tcpi_retransmits.saturating_add(info.tcpi_probes), Duration::from_millis(info.tcpi_last_ack_recv.into()))
}
