//! What this library does for a Rust program or library in the same process, which has a copy of the core of its own.

use std::mem::MaybeUninit;

use ferrule_core::{CLibrary, Comm, Host, Outcome, Rank, Stage, ensure, error, note};

use crate::abi::mpi;
use crate::failure::{Cause, Failure, Result};
use crate::handle::{Handle, Object};
use crate::handler::Errhandler;
use crate::life;
use crate::procedures::refresh_environment;
use crate::word::{Word, into_handles};

static LIBRARY: CLibrary = CLibrary { stage, init, finalize, rank, create, free, host };
note!(CLibrary::NOTE, LIBRARY);

/// Makes the linker take this module out of the archive.
#[inline(never)]
pub(crate) fn keep() {
    std::hint::black_box(&LIBRARY);
}

fn outcome(call: impl FnOnce() -> Result<()>) -> Outcome {
    let error = |failure: Failure| match failure.cause() {
        Cause::Error(error) => error.clone(),
        Cause::Code(code) => error!(Other, "a callback returned error code {code}"),
    };
    call().map_err(error).into()
}

extern "C" fn stage() -> Stage {
    match life::runtime() {
        Ok(_) => Stage::Joined,
        Err(_) if life::is_finalized() => Stage::Finalized,
        Err(_) => Stage::Loaded,
    }
}

extern "C" fn init(is_first: &mut bool) -> Outcome {
    *is_first = life::initialization().is_err();
    outcome(|| match is_first {
        true => life::initialize(mpi::THREAD_MULTIPLE.get()).map(|()| refresh_environment()),
        false => life::runtime().map(drop),
    })
}

extern "C" fn finalize() -> Outcome {
    outcome(|| if life::is_finalized() { Ok(()) } else { life::finalize() })
}

extern "C" fn rank() -> u32 {
    life::membership().map_or(u32::MAX, |membership| membership.world.rank().0)
}

unsafe extern "C" fn create(ranks: *const u32, count: usize, tag: u64, handle: &mut isize) -> Outcome {
    // SAFETY: the caller passes so many ranks.
    let ranks: Vec<_> = unsafe { std::slice::from_raw_parts(ranks, count) }.iter().copied().map(Rank).collect();
    outcome(|| {
        let world = &life::membership()?.world;
        let comm = Comm::from_group(world.runtime(), &world.group().include(&ranks)?, &format!("rust {tag}"), None)?;
        let comm = Comm::slab().insert(comm)?;
        comm.notes().handler = Some(Errhandler::at_launch());
        *handle = comm.raw().word().0;
        Ok(())
    })
}

fn communicator(handle: isize) -> Result<Handle<Comm>> {
    let word = Word(handle);
    into_handles!(word);
    life::runtime()?;
    Ok(Comm::slab().get(word).ok_or_else(|| error!(Comm, "{handle:#x} is no communicator of the C library's"))?)
}

unsafe extern "C" fn free(handle: isize) -> Outcome {
    outcome(|| {
        let comm = communicator(handle)?;
        comm.delete_attributes()?;
        comm.runtime().detach_buffer(comm.attachment());
        comm.release().map(drop)
    })
}

unsafe extern "C" fn host(handle: isize, host: &mut MaybeUninit<Host>) -> Outcome {
    outcome(|| {
        let comm = communicator(handle)?;
        ensure!(!comm.is_inter(), Comm, "an intercommunicator cannot be taken over; merge it first");
        host.write(Comm::clone(comm).into());
        Ok(())
    })
}
