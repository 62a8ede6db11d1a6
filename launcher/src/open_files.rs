//! The limit on open files. The launcher holds several for each rank and each host, so it raises its own limit, and
//! gives the programs that it starts the one that it has inherited.

use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The soft and the hard limit that the launcher has inherited.
#[derive(Clone, Copy)]
pub(crate) struct OpenFiles(u64, u64);

impl OpenFiles {
    /// Raises this process's soft limit to the hard one, unless it or the process that forked it has done so.
    pub(crate) fn raise() -> Self {
        static INHERITED: OnceLock<OpenFiles> = OnceLock::new();
        *INHERITED.get_or_init(|| {
            let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("there is such a limit");
            // Where this is refused, a job too large for the old limit says so when it starts.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
            Self(soft, hard)
        })
    }

    /// Puts the inherited limit back, in a child that is about to become another program.
    pub(crate) fn restore(self) -> nix::Result<()> {
        setrlimit(Resource::RLIMIT_NOFILE, self.0, self.1)
    }
}
