//! A way to `mpiexec` that needs no inherited descriptor.
//!
//! Wrappers such as Python's `subprocess` close `PMI_FD`, and shells keep a copy open, which hides the rank's death.
//! A connection that the rank makes itself has neither fault.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{env, fmt};

use super::Message;

/// The name of a node's socket, and the secret that lets one rank in.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// Names the socket, which anyone on the node can see.
    pub name: u64,
    /// Known to the rank and its launcher alone.
    pub key: u128,
}

impl Ticket {
    /// The variable that holds a ticket.
    pub const VARIABLE: &str = "PMI_FERRULE_DOOR";

    /// The `PMI_FD` that goes with a ticket: above those that shells use, and unlike those that other launchers give.
    pub const DESCRIPTOR: i32 = 61;

    /// Opens the socket `name`. It is in the abstract namespace, so nothing is left behind.
    pub fn listen(name: u64) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&address(name)?)
    }

    /// The key in the first message of a connection.
    pub fn key_in(message: &Message) -> Option<u128> {
        message.number("key").filter(|_| message.command() == "knock")
    }

    /// This process's ticket, unless another launcher has come between it and `mpiexec`.
    pub(crate) fn from_environment() -> Option<Self> {
        let ours = env::var("PMI_FD").ok()?.parse() == Ok(Self::DESCRIPTOR) && env::var_os("PMIX_RANK").is_none();
        let text = env::var(Self::VARIABLE).ok().filter(|_| ours)?;
        let (name, key) = text.split_once(':')?;
        Some(Self { name: name.parse().ok()?, key: key.parse().ok()? })
    }

    /// Connects. This fails for a rank in another network namespace, which still has `PMI_FD`.
    pub(crate) fn enter(self) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect_addr(&address(self.name)?)?;
        stream.write_all(&Message::new("knock").with("key", self.key).to_bytes())?;
        Ok(stream)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.key)
    }
}

fn address(name: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ferrule-agent-{name:016x}"))
}
