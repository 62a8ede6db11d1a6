//! PMI-1.1, the line protocol between a rank and Hydra, Slurm or Ferrule's `mpiexec`.
//!
//! Ferrule's `mpiexec` adds to it, so that a rank starts in two round trips however large its job is:
//!
//! | Request | Reply |
//! |---|---|
//! | `init` | also has `job`, `rank`, `size`, `mapping`, `appnum`, `universe` and `news`; and `timeline` or `profile` if it wants those |
//! | `exchange card=HEX` | `cards`, with `RANK=HEX` for each rank of the node: a put, a barrier and gets in one |
//! | `get_hardware adapters=0` | `hardware`, with `machine`, and `cpus` if that is imaginary |
//! | `report news=HEX` | none: see [`crate::report`] |
//! | `get_awaited` | `awaited`, with `is=1` if other ranks wait in vain for this one |
//! | `journal tables=FD spill=FD` | `journal_result`, once the agent has opened those files |
//! | `crash signal=N thread=ID pc=N sp=N fp=N lr=N address=N` | none, but the thread gets a signal once its stack has been read |
//! | `finalize ack=0` | none: the agent reads all that a rank has sent before it judges the rank's exit |
//! | `abort` | none, but the rank waits to be ended, so that its peers do not report its loss as well |
//! | `spawn` | also has `job`, the new job's id |
//!
//! With `--with-ft`, the reply to `init` has `ft=1`, and there are two more requests:
//!
//! | Request | Reply |
//! |---|---|
//! | `watch` | any number of `departure job=ID rank=N finalized=0`, at any time |
//! | `accuse job=ID rank=N why=TEXT` | none |

mod client;
mod inbox;
mod listener;
pub mod mapping;
mod message;
mod spawn;

pub(crate) use client::Client;
pub use listener::Ticket;
pub use message::{MAX_MESSAGE, Message, escape, unescape};
pub use spawn::Spawn;

/// The key of the job's layout, in the notation of [`mapping`].
pub const MAPPING_KEY: &str = "PMI_process_mapping";

/// The key under which a spawned job finds its parent's port.
pub const PARENT_PORT_KEY: &str = "PARENT_ROOT_PORT_NAME";

/// The argument that makes `mpiexec` serve its parent, a job of one, on its standard input.
pub const ADOPT: &str = "--adopt-parent";

/// The key of one part of a rank's address. Launchers limit a value's length; `exchange` makes a single part.
pub fn address_key(rank: u32, part: usize) -> String {
    format!("ferrule-{rank}-{part}")
}
