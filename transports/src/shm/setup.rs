//! Start-up: the first member of a node creates the segment and hands it to the others, under any launcher.

use std::fs::File;
use std::os::fd::AsFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use super::NodeMemory;
use super::doorbell::{Doorbell, Secret};
use super::segment::Segment;
use crate::{Error, Peer, Result};

/// The file is made as long as a file can be, so that it never has to grow. Only touched pages cost anything.
const FILE_LEN: u64 = 1 << 62;

/// The first member of a node, before the others have joined.
pub struct NodeHost {
    members: Vec<Peer>,
    file: File,
    doorbell: Doorbell,
    secret: Secret,
}

fn doorbell() -> Result<Doorbell> {
    Doorbell::new().map_err(Error::system("open a local socket"))
}

impl NodeHost {
    /// Creates the segment for `members`, of which the caller is the first.
    pub fn new(members: Vec<Peer>) -> Result<Self> {
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE).map_err(Error::system("read the file-size limit"))?;
        let needed = Segment::len_for(members.len()) as u64;
        if limit < needed {
            return Err(Error::Unusable {
                why: format!(
                    "shared memory needs {} KiB, but the file-size limit is {} KiB",
                    needed >> 10,
                    limit >> 10
                ),
                remedy: "Raise it with `ulimit -f unlimited`, or set FERRULE_TRANSPORTS=tcp.".into(),
            });
        }
        crate::occupy_standard_descriptors();
        let file = memfd_create("ferrule", MFdFlags::MFD_CLOEXEC).map_err(Error::system("create shared memory"))?;
        let file = File::from(file);
        file.set_len(FILE_LEN.min(limit)).map_err(Error::system("size shared memory"))?;
        let mut secret = Secret::default();
        getrandom::fill(&mut secret).map_err(Error::system("draw a secret"))?;
        Ok(Self { members, file, doorbell: doorbell()?, secret })
    }

    /// The segment handle, which the other members pass to [`NodeMemory::join`]. Whoever has it can read and write the
    /// node's messages.
    pub fn handle(&self) -> Vec<u8> {
        [&self.doorbell.name().to_le_bytes()[..], &self.secret].concat()
    }

    /// Hands the memory to every other member, and returns once all have joined or it no longer `is_patient`.
    pub fn share(self, is_patient: impl Fn() -> bool) -> Result<NodeMemory> {
        let served = self.doorbell.serve(self.file.as_fd(), &self.secret, self.members.len() - 1, &is_patient);
        served.map_err(Error::system("hand out shared memory"))?;
        NodeMemory::new(self.file, self.doorbell, &self.members, 0)
    }
}

impl NodeMemory {
    /// Every member's view, for `members` that are all threads of this process.
    pub fn for_threads(members: &[Peer]) -> Result<Vec<Self>> {
        let file = NodeHost::new(members.into())?.file;
        let view = |me| Self::new(file.try_clone().map_err(Error::system("share memory"))?, doorbell()?, members, me);
        (0..members.len()).map(view).collect()
    }

    /// Joins as member number `me`. Each member lists the same `members` in ascending order, the [`NodeHost`] first.
    pub fn join(handle: &[u8], members: &[Peer], me: usize, is_patient: impl Fn() -> bool) -> Result<Self> {
        let unusable = |why| Error::Unusable {
            why,
            remedy: "The ranks of a node need the same FERRULE_TRANSPORTS and one network namespace; \
                     otherwise set FERRULE_TRANSPORTS=tcp."
                .into(),
        };
        let parts = handle.split_first_chunk().and_then(|(host, secret)| Some((*host, secret.try_into().ok()?)));
        let (host, secret) = parts.ok_or_else(|| unusable("this node's first rank offers no shared memory".into()))?;
        let doorbell = doorbell()?;
        let file = doorbell.fetch(u64::from_le_bytes(host), &secret, &is_patient);
        let file =
            file.map_err(|error| unusable(format!("cannot get shared memory from this node's first rank: {error}")))?;
        Self::new(file.into(), doorbell, members, me)
    }
}
