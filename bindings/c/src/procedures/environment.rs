//! Starting and ending, and what a program may ask about its surroundings.

use std::ffi::c_char;

use ferrule_core::{ensure, error, host_name};

use super::info::{Hints, THREAD_LEVELS, refresh_environment};
use crate::abi::{Abi, Constant, mpi};
use crate::arguments::{Output, Raw, TextOutput, Variable};
use crate::failure::Result;
use crate::handle::RawHandle;
use crate::life;

type Argc = Raw<*mut i32>;
type Argv = Raw<*mut *mut *mut c_char>;

pub(crate) fn init(_: Argc, _: Argv) -> Result<()> {
    life::initialize(mpi::THREAD_SINGLE.get()).map(|()| refresh_environment())
}

/// The core is always safe for threads, so the program gets the level that it asks for.
pub(crate) fn init_thread(_: Argc, _: Argv, required: i32, provided: Option<Output>) -> Result<()> {
    ensure!(
        Constant::select(required, THREAD_LEVELS).is_some(),
        Arg,
        "required is {required}, which is no thread level"
    );
    life::initialize(required)?;
    refresh_environment();
    provided.map_or(Ok(()), query_thread)
}

pub(crate) fn finalize() -> Result<()> {
    life::finalize()
}

pub(crate) fn initialized(flag: Output) -> Result<()> {
    flag.set_exactly(life::initialization().is_ok())
}

pub(crate) fn finalized(flag: Output) -> Result<()> {
    flag.set_exactly(life::is_finalized())
}

pub(crate) fn query_thread(provided: Output) -> Result<()> {
    provided.set_exactly(life::initialization()?.thread_level)
}

pub(crate) fn is_thread_main(flag: Output) -> Result<()> {
    flag.set_exactly(life::initialization()?.main_thread == std::thread::current().id())
}

pub(crate) fn abort(comm: RawHandle, code: i32) -> Result<()> {
    life::abort_within(comm, &format!("the program called MPI_Abort with error code {code}"), code)
}

pub(crate) fn get_version(version: Output, subversion: Output) -> Result<()> {
    version.set(mpi::VERSION);
    subversion.set_exactly(mpi::SUBVERSION)
}

/// Tools choose the launcher's options by the name of a library in it.
pub(crate) fn get_library_version(text: TextOutput, length: Output) -> Result<()> {
    let abi = match Abi::get() {
        Abi::Mpich => "MPICH's ABI",
        Abi::Standard => "the standard ABI",
        Abi::OpenMpi => "Open MPI's ABI",
    };
    let version = format!("Ferrule {} with {abi}", env!("CARGO_PKG_VERSION"));
    length.set_exactly(text.set_within(version, mpi::MAX_LIBRARY_VERSION_STRING)?)
}

pub(crate) fn get_processor_name(text: TextOutput, length: Output) -> Result<()> {
    length.set_exactly(text.set_within(host_name(), mpi::MAX_PROCESSOR_NAME)?)
}

/// The resources that `MPI_Comm_split_type` knows, and that the process is confined to one of each.
pub(crate) fn get_hw_resource_info(info: Variable<Hints>) -> Result<()> {
    let mut resources = life::runtime()?.hardware_info()?;
    resources.set("mpi_shared_memory", "true")?;
    info.set(resources.into())
}

pub(crate) fn wtime() -> f64 {
    ferrule_core::time()
}

pub(crate) fn wtick() -> f64 {
    ferrule_core::tick()
}

/// It is there for profilers to intercept.
pub(crate) fn pcontrol(_level: i32) -> Result<()> {
    Ok(())
}

pub(crate) fn x_gpu_query_support(kind: i32, is_supported: Output) -> Result<()> {
    const CUDA: i32 = 0;
    is_supported.set_exactly(kind == CUDA)
}

/// A program may ask before it loads the driver, so the answer does not depend on the machine.
pub(crate) fn x_query_cuda_support() -> i32 {
    1
}

pub(crate) fn x_query_other_gpu_support() -> i32 {
    0
}

pub(crate) fn x_enqueue() -> Result<()> {
    Err(error!(UnsupportedOperation, "Ferrule has no GPU streams").into())
}
