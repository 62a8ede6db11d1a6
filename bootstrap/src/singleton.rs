//! The job of a process that no launcher started. It starts an `mpiexec` only if it spawns.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process;

use crate::pmi::{ADOPT, Client};
use crate::report::News;
use crate::{Command, Error, Job, Listener, NodeMap, Result, default_universe};

pub(crate) struct Singleton {
    id: u64,
    address: Vec<u8>,
    /// Published names, until there is a launcher to keep them.
    names: HashMap<String, String>,
    launcher: Option<Client>,
}

impl Singleton {
    pub(crate) fn new() -> Result<Self> {
        let id = getrandom::u64().map_err(|error| Error::Broken(format!("cannot draw a job id: {error}")))?;
        Ok(Self { id, address: Vec::new(), names: HashMap::new(), launcher: None })
    }

    fn start_launcher(&mut self) -> Result<Client> {
        let mpiexec = installed_mpiexec().unwrap_or_else(|| "mpiexec".into());
        let failed = |reason: &dyn std::fmt::Display| {
            Error::Refused(format!("cannot spawn without Ferrule's mpiexec: {}: {reason}", mpiexec.display()))
        };
        let (ours, theirs) = UnixStream::pair().map_err(|error| failed(&error))?;
        // It outlives this process if the spawned ranks do, so nobody waits for it.
        process::Command::new(&mpiexec).arg(ADOPT).stdin(OwnedFd::from(theirs)).spawn().map_err(|e| failed(&e))?;
        let mut launcher = Client::start(ours).map_err(|error| failed(&error))?;
        self.names.iter().try_for_each(|(service, port)| launcher.publish(service, port))?;
        Ok(launcher)
    }
}

/// The `mpiexec` of the installation that this code was loaded from.
fn installed_mpiexec() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data that `dladdr` fills, and the name lives as long as this code is loaded.
    let object = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(installed_mpiexec as *const _, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    let object = Path::new(OsStr::from_bytes(object.to_bytes())).canonicalize().ok()?;
    Some(object.parent()?.parent()?.join("bin/mpiexec")).filter(|path| path.exists())
}

impl Job for Singleton {
    fn id(&self) -> u64 {
        self.id
    }

    fn rank(&self) -> u32 {
        0
    }

    fn nodes(&self) -> NodeMap {
        NodeMap::one_node(1)
    }

    fn app_number(&mut self) -> Option<u32> {
        None
    }

    fn universe_size(&mut self) -> Option<u32> {
        Some(default_universe(1))
    }

    fn exchange(&mut self, address: &[u8]) -> Result<()> {
        self.address = address.to_vec();
        Ok(())
    }

    fn address(&mut self, _rank: u32) -> Result<Vec<u8>> {
        Ok(self.address.clone())
    }

    fn spawn(&mut self, commands: &[Command], port: &str) -> Result<Option<u64>> {
        let launcher = self.launcher.take().map_or_else(|| self.start_launcher(), Ok)?;
        self.launcher.insert(launcher).spawn(commands, port)
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    fn publish(&mut self, service: &str, port: &str) -> Result<()> {
        match &mut self.launcher {
            Some(launcher) => launcher.publish(service, port),
            None if self.names.contains_key(service) => Err(Error::published(service)),
            None => {
                self.names.insert(service.into(), port.into());
                Ok(())
            }
        }
    }

    fn lookup(&mut self, service: &str) -> Result<String> {
        match &mut self.launcher {
            Some(launcher) => launcher.lookup(service),
            None => self.names.get(service).cloned().ok_or_else(|| Error::unpublished(service)),
        }
    }

    fn unpublish(&mut self, service: &str) -> Result<()> {
        match &mut self.launcher {
            Some(launcher) => launcher.unpublish(service),
            None => self.names.remove(service).map(drop).ok_or_else(|| Error::unpublished(service)),
        }
    }

    fn listener(&self) -> Listener {
        self.launcher.as_ref().map_or(Listener::Nobody, Client::listener)
    }

    fn report(&mut self, news: &News) {
        self.launcher.iter_mut().for_each(|launcher| launcher.report(news));
    }

    fn finalize(&mut self) -> Result<()> {
        self.launcher.as_mut().map_or(Ok(()), Client::finalize)
    }

    fn abort(&mut self, status: i32) {
        if let Some(launcher) = &mut self.launcher {
            launcher.abort(status);
        }
    }
}
