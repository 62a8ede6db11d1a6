//! Intercommunicators: between two groups of a job, with spawned ranks, and with another job.

use std::ffi::OsStr;
use std::process::Command;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Info, Result, Tag, error};

use crate::Communicator;
use crate::communicator::rank;

fn text(word: &OsStr) -> Result<&str> {
    let text = word.to_str().filter(|text| !text.contains('\n'));
    text.ok_or_else(|| error!(Arg, "{word:?} is not one line of UTF-8, so it cannot be passed to the launcher"))
}

fn describe(&(command, ranks): &(&Command, usize)) -> Result<core::Command> {
    let mut info = Vec::new();
    if let Some(directory) = command.get_current_dir() {
        info.push(("wdir".into(), text(directory.as_ref())?.into()));
    }
    for (name, value) in command.get_envs() {
        let value = value.ok_or_else(|| error!(Arg, "the variable {name:?} cannot be removed for spawned ranks"))?;
        info.push(("env".into(), format!("{}={}", text(name)?, text(value)?)));
    }
    let (program, arguments) = (command.get_program().into(), command.get_args().map(Into::into).collect());
    Ok(core::Command { program, arguments, ranks: rank(ranks).0, info })
}

impl Communicator<'_> {
    /// An intercommunicator with another group, which makes the same call. Collective.
    ///
    /// The two groups' leaders are in a `common` communicator, where the other one has the rank `other_leader`. The `tag`
    /// tells apart calls that are made at the same time.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(4, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 4 ranks.
    /// let (half, side) = (world.split((me / 2) as u32, 0)?, me / 2);
    /// let both = half.join(0, world, 2 * (1 - side), 0)?;
    /// assert_eq!(both.all_reduce_one(me, &Op::SUM)?, [2 + 3, 0 + 1][side]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn join(&self, leader: usize, common: &Communicator<'_>, other_leader: usize, tag: u32) -> Result<Self> {
        let _call = RustCall::begin("MPI_Intercomm_create");
        self.comm.create_inter(rank(leader), Some((&common.comm, rank(other_leader))), Tag(tag)).map(Self::new)
    }

    /// One communicator of an intercommunicator's two groups. The one that `comes_last` says so. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let both = mpi.alone().join(0, world, 1 - me, 0)?;
    /// assert_eq!(both.merge(me == 0)?.rank(), 1 - me);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn merge(&self, comes_last: bool) -> Result<Self> {
        let _call = RustCall::begin("MPI_Intercomm_merge");
        self.comm.merge(comes_last).map(Self::new)
    }

    /// Starts a job of the root's `programs`, each on so many ranks, and gives an intercommunicator with it. The new
    /// ranks have that as their [`parent`](crate::Mpi::parent). Collective.
    ///
    /// A command's program, arguments, directory and added variables count.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(1, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    /// again.args(std::env::args_os().skip(1));
    /// match mpi.parent() {
    ///     None => assert_eq!(world.spawn(&[(&again, 2)], 0)?.all_reduce_one(0, &Op::SUM)?, 2 * 21),
    ///     Some(parent) => _ = parent.all_reduce_one(21, &Op::SUM)?,
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn spawn(&self, programs: &[(&Command, usize)], root: usize) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_spawn_multiple");
        self.comm.spawn(programs.iter().map(describe).collect(), rank(root)).map(Self::new)
    }

    /// Waits for a group to [`connect`](Self::connect) to the root's [`port`](crate::Mpi::open_port), and gives an
    /// intercommunicator with it. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     let port = mpi.open_port()?;
    ///     world.send(port.as_bytes(), 1, 0)?;
    ///     mpi.alone().accept(&port, 0)?.send(&[42], 0, 0)?;
    /// }
    /// # if me == 1 { mpi.alone().connect(&String::from_utf8(world.receive_vec(0, 0)?.0).unwrap(), 0)?.receive(&mut [0], 0, 0)?; }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn accept(&self, port: &str, root: usize) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_accept");
        self.comm.accept(port, rank(root)).map(Self::new)
    }

    /// The other side of [`accept`](Self::accept), which may be in another job. Only the root's `port` counts. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 0 { let port = mpi.open_port()?; world.send(port.as_bytes(), 1, 0)?;
    /// # return mpi.alone().accept(&port, 0)?.send(&[42], 0, 0); }
    /// # let port = String::from_utf8(world.receive_vec(0, 0)?.0).unwrap();
    /// let server = mpi.alone().connect(&port, 0)?;
    /// assert_eq!(server.receive_vec::<i32>(0, 0)?.0, [42]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn connect(&self, port: &str, root: usize) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_connect");
        self.comm.connect(port, &Info::new(), rank(root)).map(Self::new)
    }
}
