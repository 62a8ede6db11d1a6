//! A link to a relay that its command cannot carry, since PBS gives a task no input and keeps its output.
//!
//! One process stands where ssh would. It listens, has the command start the relay, and passes its own standard input
//! and output over the connection that the relay makes. It stops listening then.
//!
//! Each end proves that it knows a key, in a way that holds only for those two addresses. Half of the key is drawn for
//! the one call, and is on the relay's command line. The other is the job's cookie, which PBS gives to its tasks alone.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::{Command, Stdio, exit};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use ferrule_core::Settings;
use ferrule_transports::tcp::own_addresses;
use hmac_sha256::HMAC;
use nix::unistd::{dup2_stdin, dup2_stdout};

use crate::{Result, hosts};

/// Makes `mpiexec` the process that listens. The command follows, up to the relay's `mpiexec`.
pub(crate) const AWAIT: &str = "--ferrule-agent-by";
/// Makes it a relay that calls back. Its half of the key, the port and the addresses follow.
pub(crate) const CALL: &str = "--ferrule-agent-of";

const COOKIE: &str = "PBS_JOBCOOKIE";

/// How long an address has to answer, and either end to give its proof.
const PATIENCE: Duration = Duration::from_secs(3);

/// Gives the other end this one's proof, and checks the other's.
fn greet(mut stream: &TcpStream, drawn: &str, is_caller: bool) -> io::Result<()> {
    let key = [drawn.as_bytes(), env::var_os(COOKIE).unwrap_or_default().as_encoded_bytes()].concat();
    let [here, there] = [stream.local_addr()?, stream.peer_addr()?].map(|at| (at.ip().to_canonical(), at.port()));
    let (claim, mut proof) = (|by_caller: bool, from, to| format!("{by_caller} {from:?} {to:?}"), [0; 32]);
    stream.set_nodelay(true).and(stream.set_read_timeout(Some(PATIENCE)))?;
    stream.write_all(&HMAC::mac(claim(is_caller, here, there), &key))?;
    stream.read_exact(&mut proof)?;
    if !HMAC::verify(claim(!is_caller, there, here), &key, &proof) {
        return Err(io::Error::other("it is not this job's mpiexec"));
    }
    stream.set_read_timeout(None)
}

/// Runs the `command`, and is then the link to its relay until that ends.
pub(crate) fn await_call(command: &[OsString]) -> Result<()> {
    static IS_CONNECTED: AtomicBool = AtomicBool::new(false);
    let (settings, _) = Settings::from_environment().map_err(|error| error.to_string())?;
    let anywhere: [IpAddr; 2] = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let listener = settings.tcp_ports.take(|port| TcpListener::bind(&anywhere.map(|ip| SocketAddr::new(ip, port))[..]));
    let listener = listener.map_err(|error| format!("cannot listen for an agent: {error}"))?;
    let addresses = own_addresses(&settings.tcp_interfaces).map_err(|error| error.to_string())?;
    let mut drawn = [0; 16];
    getrandom::fill(&mut drawn).map_err(|error| format!("cannot draw a key: {error}"))?;
    let drawn = format!("{:x}", u128::from_ne_bytes(drawn));

    let (program, arguments) = command.split_first().ok_or("no command follows")?;
    let port = listener.local_addr().map_err(|error| error.to_string())?.port();
    let mut task = Command::new(program);
    task.args(arguments).args([CALL, &drawn, &port.to_string()]).args(addresses.iter().map(IpAddr::to_string));
    let task = task.stdin(Stdio::null()).stdout(io::stderr()).spawn();
    let mut task = task.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
    thread::spawn(move || {
        if task.wait().is_ok() && !IS_CONNECTED.load(Relaxed) {
            exit(1);
        }
    });

    let stream = listener.incoming().flatten().find(|stream| greet(stream, &drawn, false).is_ok());
    IS_CONNECTED.store(true, Relaxed);
    drop(listener);
    carry(stream.expect("a listener has no last connection")).map_err(|error| error.to_string())
}

fn carry(mut stream: TcpStream) -> io::Result<()> {
    // These are not buffered, as the standard library's own would be.
    let mut orders = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut events, mut down) = (File::from(io::stdout().as_fd().try_clone_to_owned()?), stream.try_clone()?);
    thread::spawn(move || pass_on(&mut orders, &mut down).and(down.shutdown(Shutdown::Write)));
    pass_on(&mut stream, &mut events)
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for the socket.
fn pass_on(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}

/// Connects standard input and output to the process that has given these `arguments`.
pub(crate) fn call(arguments: &[OsString]) -> Result<()> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let [drawn, port, addresses @ ..] = &words[..] else { return Err(format!("{CALL} needs a key and a port")) };
    let port: u16 = port.parse().map_err(|_| format!("{port:?} is not a port"))?;
    let mut failures = String::new();
    for ip in addresses.iter().filter_map(|ip| ip.parse::<IpAddr>().ok()).chain([Ipv4Addr::LOCALHOST.into()]) {
        let stream = TcpStream::connect_timeout(&SocketAddr::new(ip, port), PATIENCE);
        match stream.and_then(|stream| greet(&stream, drawn, true).map(|()| stream)) {
            Ok(stream) => return dup2_stdin(&stream).and(dup2_stdout(&stream)).map_err(|error| error.to_string()),
            Err(error) => failures += &format!("\n  {ip}: {error}"),
        }
    }
    let host = hosts::own_name();
    Err(format!("{host} cannot call back to port {port}. Set FERRULE_TCP_PORTS to pass a firewall.{failures}"))
}
