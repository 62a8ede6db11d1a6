//! Starts a rank's process.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ferrule_bootstrap::pmi::Ticket;
use nix::errno::Errno;
use nix::sched::CpuSet;
use nix::unistd::{AccessFlags, access};

use super::rank::Rank;
use super::vfork::Child;
use crate::channel::Channel;
use crate::open_files::OpenFiles;
use crate::wire::{NotStarted, Program, RankId};

/// Variables of an outer launcher, which would mislead a rank.
const LAUNCHERS: [&str; 5] = ["MPI_LOCAL", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "SLURM_STEP_NUM_TASKS="];

/// Variables that describe the head's host, login or job step, and keep their own values on other hosts.
const HOST_BOUND: [&str; 15] = [
    "HOSTNAME=",
    "HOST=",
    "DISPLAY=",
    "SSH_",
    "XDG_RUNTIME_DIR=",
    "KRB5CCNAME=",
    "SLURMD_NODENAME=",
    "SLURM_NODEID=",
    "SLURM_TOPOLOGY_",
    "SLINGSHOT_",
    "PBS_NODENUM=",
    "PBS_TASKNUM=",
    "PBS_VNODENUM=",
    "LSF_PM_TASKID=",
    "SGE_BINDING=",
];

pub(super) struct Starter {
    /// Whether the agent is a relay's, and so does not have the head's environment.
    remote: bool,
    ticket: u64,
    open_files: OpenFiles,
    no_input: File,
}

/// A rank's place in its job, and among the job's ranks on this node.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) id: RankId,
    pub(super) size: u32,
    pub(super) local_rank: usize,
    pub(super) local_size: usize,
    pub(super) input: Input,
}

/// A rank's standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    None,
    /// The head's own.
    Inherited,
    /// What the head passes on.
    Piped,
}

/// A program as this node runs it, worked out once for all its ranks.
pub(super) struct Image {
    executable: CString,
    arguments: Vec<CString>,
    variables: Vec<CString>,
    directory: CString,
}

impl Starter {
    /// The same as [`Starter::image`], under gdb.
    pub(super) fn debugged_image(&self, program: &Program) -> Result<Image, NotStarted> {
        let executable = OsStr::from_bytes(self.image(program)?.executable.as_bytes()).to_owned();
        let gdb =
            ["gdb", "-quiet", "-return-child-result", "-ex", "set breakpoint pending on", "--args"].map(Into::into);
        let words = gdb.into_iter().chain([executable]).chain(program.words[1..].iter().cloned()).collect();
        self.image(&Program { words, ..program.clone() })
    }

    pub(super) fn new(remote: bool, ticket: u64) -> io::Result<Self> {
        Ok(Self { remote, ticket, open_files: OpenFiles::raise(), no_input: File::open("/dev/null")? })
    }

    pub(super) fn image(&self, program: &Program) -> Result<Image, NotStarted> {
        let name = &program.words[0];
        if !Path::new(&program.directory).is_dir() {
            return Err(cannot_run(name, 126, format_args!("there is no directory {}", program.directory.display())));
        }
        let executable = locate(program).ok_or_else(|| cannot_run(name, 127, "no such program"))?;
        let own: Vec<_> = self.remote.then(std::env::vars_os).into_iter().flatten().collect();
        let sent = program.environment.iter().filter(|(name, _)| !(self.remote && is_among(&HOST_BOUND, name)));
        let variables = own.iter().map(|(name, value)| (name, value)).chain(sent);
        let mut variables: BTreeMap<&OsStr, &OsStr> = variables.map(|(name, value)| (&**name, &**value)).collect();
        variables.retain(|name, _| !is_among(&LAUNCHERS, name));
        variables.insert("PWD".as_ref(), &program.directory);

        let text = |bytes: &[u8]| CString::new(bytes).map_err(|_| cannot_run(name, 126, "it is given a null byte"));
        let variables = variables.iter().map(|(name, value)| text(&[name.as_bytes(), value.as_bytes()].join(&b'=')));
        Ok(Image {
            executable: text(executable.as_os_str().as_bytes())?,
            arguments: program.words.iter().map(|word| text(word.as_bytes())).collect::<Result<_, _>>()?,
            variables: variables.collect::<Result<_, _>>()?,
            directory: text(program.directory.as_bytes())?,
        })
    }

    pub(super) fn start(&self, image: &Image, place: Place, cpus: Option<CpuSet>) -> Result<Rank, NotStarted> {
        let name = OsStr::from_bytes(image.arguments[0].as_bytes());
        self.try_start(image, place, cpus).map_err(|error| match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT) => cannot_run(name, 127, "its interpreter does not exist"),
            Some(Errno::EMFILE) => {
                cannot_run(name, 126, "too many ranks for the limit on open files. Raise it with `ulimit -Hn`.")
            }
            Some(errno) => cannot_run(name, 126, errno.desc().to_lowercase()),
            None => cannot_run(name, 126, error),
        })
    }

    fn try_start(&self, image: &Image, place: Place, cpus: Option<CpuSet>) -> io::Result<Rank> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        let ticket = Ticket { name: self.ticket, key: u128::from_ne_bytes(key) };
        let Place { id: RankId { job, rank }, size, local_rank, local_size, input } = place;
        let variables = [
            format!("{}={ticket}", Ticket::VARIABLE),
            format!("PMI_FD={}", Ticket::DESCRIPTOR),
            format!("PMI_RANK={rank}"),
            format!("PMI_SIZE={size}"),
            format!("PMI_SPAWNED={}", job.min(1)),
            format!("MPI_LOCALRANKID={local_rank}"),
            format!("MPI_LOCALNRANKS={local_size}"),
            format!("OMPI_COMM_WORLD_RANK={rank}"),
            format!("OMPI_COMM_WORLD_SIZE={size}"),
            format!("OMPI_COMM_WORLD_LOCAL_RANK={local_rank}"),
            format!("OMPI_COMM_WORLD_LOCAL_SIZE={local_size}"),
            format!("OMPI_COMM_WORLD_NODE_RANK={local_rank}"),
        ];

        let (ours, theirs) = UnixStream::pair()?;
        let reads_input = input != Input::None;
        let (input, out, err) = ((input == Input::Piped).then(io::pipe).transpose()?, io::pipe()?, io::pipe()?);
        // `Agent::new` keeps the ticket's descriptor number occupied, so nothing here has it.
        let mut descriptors =
            vec![(theirs.as_raw_fd(), Ticket::DESCRIPTOR), (out.1.as_raw_fd(), 1), (err.1.as_raw_fd(), 2)];
        descriptors.extend(input.as_ref().map(|(reader, _)| (reader.as_raw_fd(), 0)));
        descriptors.extend((!reads_input).then(|| (self.no_input.as_raw_fd(), 0)));
        let child = Child {
            executable: &image.executable,
            arguments: &image.arguments,
            variables: [&image.variables, &variables.map(|text| CString::new(text).expect("it is names and digits"))],
            directory: &image.directory,
            descriptors: &descriptors,
            cpus,
            open_files: self.open_files,
        };

        let mut rank = Rank::new(Some(child.start()?), Channel::new(ours));
        rank.key = Some(ticket.key);
        rank.input = input.map(|(_, writer)| Channel::new(writer));
        rank.output = [out, err].map(|(reader, _)| Some(Channel::new(reader)));
        Ok(rank)
    }
}

fn cannot_run(name: &OsStr, status: u8, reason: impl Display) -> NotStarted {
    NotStarted { reason: format!("cannot run {}: {reason}", name.display()), status }
}

/// Whether `name` starts with one of `patterns`, or is one that ends in `=`.
fn is_among(patterns: &[&str], name: &OsStr) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('=') {
        Some(whole) => name == whole,
        None => name.as_bytes().starts_with(pattern.as_bytes()),
    })
}

/// The program's file. One that may not be executed is the last resort, so that the error says so.
fn locate(program: &Program) -> Option<PathBuf> {
    let name = &program.words[0];
    let path = if name.as_bytes().contains(&b'/') { &[] } else { &program.path[..] };
    let candidates = path.iter().chain(&program.origins).map(|at| Path::new(&program.directory).join(at).join(name));
    let runs = |file: &PathBuf| access(file, AccessFlags::X_OK).is_ok() && file.is_file();
    candidates.clone().find(runs).or_else(|| candidates.into_iter().find(|file| file.exists()))
}
