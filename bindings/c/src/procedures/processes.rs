//! Spawning, ports and names.

use std::ffi::{CStr, OsString, c_char};
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;

use ferrule_core::{Comm, Command, Info, Rank, Root, ensure, error};

use super::communicators::New;
use crate::abi::mpi;
use crate::arguments::{Array, Integers, Name, Raw, TextOutput, decode};
use crate::failure::{Cause, Failure, Result};
use crate::handle::{Handle, Object, RawHandle};
use crate::handler::Errhandler;
use crate::life;

type Text = *mut c_char;

pub(crate) fn comm_get_parent(parent: New) -> Result<()> {
    let alive = life::membership()?.parent.and_then(|parent| Comm::slab().get(parent));
    parent.set_raw(alive.map_or(mpi::COMM_NULL.into(), |parent| parent.raw()));
    Ok(())
}

fn rank_of(root: Root) -> Result<Rank> {
    let Root::Rank(rank) = root else { return Err(error!(Root, "root is not a rank").into()) };
    Ok(rank)
}

/// What `read` gives at the root. The arguments that it reads may be anything elsewhere.
fn at_root<T: Default>(comm: &Comm, root: Rank, read: impl FnOnce() -> Result<T>) -> ferrule_core::Result<T> {
    let to_core = |failure: Failure| match failure.cause() {
        Cause::Error(error) => error.clone(),
        Cause::Code(code) => error!(Other, "error code {code}"),
    };
    if comm.rank() == root { read().map_err(to_core) } else { Ok(T::default()) }
}

/// # Safety
/// The arguments are the program's, at the root.
unsafe fn command(program: Text, arguments: *mut Text, ranks: i32, info: RawHandle) -> Result<Command> {
    // SAFETY: a list of arguments is null, or ends with a null pointer (rule 1 of the crate).
    unsafe {
        let own = |text: Text| OsString::from_vec(CStr::from_ptr(text).to_bytes().into());
        let given = (0..)
            .map_while(|index| Some(*arguments.as_ref().map(|_| arguments.add(index))?).filter(|it| !it.is_null()));
        ensure!(ranks >= 0, Arg, "maxprocs is {ranks}, and may not be negative");
        Ok(Command {
            program: own(Name::from("command").non_null(program)?),
            arguments: given.map(own).collect(),
            ranks: ranks as u32,
            info: decode::<_, Info>(info, "info")?.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        })
    }
}

fn spawn(
    comm: Handle<Comm>,
    root: Root,
    new: New,
    codes: Raw<*mut i32>,
    read: impl FnOnce() -> Result<Vec<Command>>,
) -> Result<()> {
    let root = rank_of(root)?;
    let commands = at_root(comm, root, read);
    let asked = commands.iter().flatten().map(|command| command.ranks as usize).sum();
    let made = comm.spawn(commands, root);
    let (count, code) = made.as_ref().map_or((asked, mpi::ERR_SPAWN.get()), |children| (children.targets().size(), 0));
    if !codes.0.is_null() {
        // SAFETY: the array has an element for each process asked for (rule 1 of the crate).
        unsafe { std::slice::from_raw_parts_mut(codes.0, count) }.fill(code);
    }
    new.derive(made, comm)
}

pub(crate) fn comm_spawn(
    program: Raw<Text>,
    arguments: Raw<*mut Text>,
    ranks: i32,
    info: RawHandle,
    root: Root,
    comm: Handle<Comm>,
    new: New,
    codes: Raw<*mut i32>,
) -> Result<()> {
    // SAFETY: it runs at the root (rule 1 of the crate).
    spawn(comm, root, new, codes, || Ok(vec![unsafe { command(program.0, arguments.0, ranks, info) }?]))
}

pub(crate) fn comm_spawn_multiple(
    count: isize,
    programs: Raw<*mut Text>,
    arguments: Raw<*mut *mut Text>,
    ranks: Integers,
    infos: Raw<*mut RawHandle>,
    root: Root,
    comm: Handle<Comm>,
    new: New,
    codes: Raw<*mut i32>,
) -> Result<()> {
    spawn(comm, root, new, codes, || {
        ensure!(count > 0, Arg, "count is {count}, and must be positive");
        let (programs, ranks) = (Name::from("array_of_commands").non_null(programs.0)?, ranks.read(count as usize)?);
        // SAFETY: it runs at the root, where each array has `count` elements, unless the arguments' is null (rule 1 of
        // the crate).
        unsafe {
            let infos: crate::arguments::Variables<super::info::Hints> =
                decode(Array(infos.0, count as i32), "array_of_info")?;
            let arguments = |index| if arguments.0.is_null() { std::ptr::null_mut() } else { *arguments.0.add(index) };
            ranks
                .into_iter()
                .enumerate()
                .map(|(at, ranks)| command(*programs.add(at), arguments(at), ranks, infos.at(at).raw()))
                .collect()
        }
    })
}

/// A port's name and hints, which count only at the root.
fn port_at_root(comm: &Comm, root: Rank, port: Raw<Text>, info: RawHandle) -> Result<(String, Info)> {
    // SAFETY: they are the program's arguments, at the root (rule 1 of the crate).
    Ok(at_root(comm, root, || unsafe { Ok((decode::<_, &str>(port.0, "port_name")?.into(), decode(info, "info")?)) })?)
}

pub(crate) fn comm_accept(port: Raw<Text>, info: RawHandle, root: Root, comm: Handle<Comm>, new: New) -> Result<()> {
    let root = rank_of(root)?;
    new.derive(comm.accept(&port_at_root(comm, root, port, info)?.0, root), comm)
}

pub(crate) fn comm_connect(port: Raw<Text>, info: RawHandle, root: Root, comm: Handle<Comm>, new: New) -> Result<()> {
    let root = rank_of(root)?;
    let (port, hints) = port_at_root(comm, root, port, info)?;
    new.derive(comm.connect(&port, &hints, root), comm)
}

pub(crate) fn comm_join(socket: usize, new: New) -> Result<()> {
    let joined = life::membership()?.alone.join_by(|ours| {
        // SAFETY: the program keeps its socket open during the call (rule 1 of the crate).
        let mut socket = std::fs::File::from(unsafe { BorrowedFd::borrow_raw(socket as i32) }.try_clone_to_owned()?);
        let mut theirs = *ours;
        socket.write_all(ours).and_then(|()| socket.read_exact(&mut theirs)).map(|()| theirs)
    });
    new.export(Some(joined?), Errhandler::named(mpi::ERRORS_ARE_FATAL))
}

pub(crate) fn open_port(_: Info, name: TextOutput) -> Result<()> {
    name.set_within(life::runtime()?.open_port()?, mpi::MAX_PORT_NAME).map(drop)
}

pub(crate) fn close_port(name: &str) -> Result<()> {
    Ok(life::runtime()?.close_port(name)?)
}

pub(crate) fn publish_name(service: &str, _: Info, port: &str) -> Result<()> {
    Ok(life::runtime()?.publish(service, port)?)
}

pub(crate) fn lookup_name(service: &str, _: Info, port: TextOutput) -> Result<()> {
    port.set_within(life::runtime()?.lookup(service)?, mpi::MAX_PORT_NAME).map(drop)
}

pub(crate) fn unpublish_name(service: &str, _: Info, _: &str) -> Result<()> {
    Ok(life::runtime()?.unpublish(service)?)
}
