//! A job under a PMIx launcher: Open MPI's `mpiexec`, `prun`, or `srun --mpi=pmix`.

mod library;

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;

use library::{Datum, Library, Program, WHOLE_JOB};

use crate::job::id_from_name;
use crate::{Command, Error, Job, Listener, NodeMap, Result};

const ADDRESS_KEY: &CStr = c"ferrule.card";

/// The variable in which a spawned job finds its parent's port.
const PARENT_PORT: &str = "PMIX_FERRULE_PARENT_PORT";

pub(crate) struct Pmix {
    library: Library,
    nodes: NodeMap,
}

impl Pmix {
    pub(crate) fn start() -> Result<Self> {
        let mut job = Self { library: Library::start()?, nodes: NodeMap::one_node(1) };
        let untold = |what| Error::Broken(format!("the PMIx launcher does not tell {what}"));
        let size = job.number(WHOLE_JOB, c"pmix.job.size").ok_or_else(|| untold("the job's size"))?;
        let nodes: Option<NodeMap> = (0..size).map(|rank| job.number(rank, c"pmix.nodeid")).collect();
        job.nodes = nodes.ok_or_else(|| untold("where the ranks are"))?;
        Ok(job)
    }

    fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        match self.library.get(rank, key) {
            Ok(Datum::Number(number)) => Some(number),
            _ => None,
        }
    }
}

impl Job for Pmix {
    fn listener(&self) -> Listener {
        Listener::Reader
    }

    fn id(&self) -> u64 {
        id_from_name(self.library.namespace())
    }

    fn rank(&self) -> u32 {
        self.library.rank()
    }

    fn nodes(&self) -> NodeMap {
        self.nodes.clone()
    }

    fn app_number(&mut self) -> Option<u32> {
        self.number(self.rank(), c"pmix.appnum")
    }

    fn universe_size(&mut self) -> Option<u32> {
        self.number(WHOLE_JOB, c"pmix.univ.size")
    }

    fn exchange(&mut self, address: &[u8]) -> Result<()> {
        self.library.exchange(ADDRESS_KEY, address)
    }

    fn address(&mut self, rank: u32) -> Result<Vec<u8>> {
        match self.library.get(rank, ADDRESS_KEY)? {
            Datum::Bytes(address) => Ok(address),
            Datum::Number(_) => Err(Error::Broken(format!("the address of rank {rank} is damaged"))),
        }
    }

    fn spawn(&mut self, commands: &[Command], port: &str) -> Result<Option<u64>> {
        let program = |command: &Command| {
            let directory = command.anchored().info.into_iter().find(|(key, _)| key == "wdir").unwrap_or_default().1;
            let words = [&command.program].into_iter().chain(&command.arguments);
            let variables = command.variables()?.into_iter().chain([format!("{PARENT_PORT}={port}")]);
            Ok(Program {
                argv: words.map(|word| c_string(word.as_bytes())).collect::<Result<_>>()?,
                variables: variables.map(c_string).collect::<Result<_>>()?,
                directory: c_string(directory)?,
                ranks: command.ranks.try_into().unwrap_or(i32::MAX),
            })
        };
        self.library.spawn(&commands.iter().map(program).collect::<Result<Vec<_>>>()?).map(|()| None)
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        Ok(std::env::var(PARENT_PORT).ok())
    }

    fn publish(&mut self, service: &str, port: &str) -> Result<()> {
        self.library.publish(service, &c_string(port)?)
    }

    fn lookup(&mut self, service: &str) -> Result<String> {
        match self.library.lookup(service) {
            Ok(Datum::Bytes(port)) => Ok(String::from_utf8_lossy(&port).into_owned()),
            _ => Err(Error::unpublished(service)),
        }
    }

    fn unpublish(&mut self, service: &str) -> Result<()> {
        self.lookup(service)?;
        self.library.unpublish(service)
    }

    fn finalize(&mut self) -> Result<()> {
        self.library.finalize()
    }

    fn abort(&mut self, status: i32) {
        // If the launcher does not listen, it still sees the exit that follows.
        let _ = self.library.abort(status);
    }
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::Refused("PMIx cannot pass on text with a null byte in it".into()))
}
