//! GPU memory: which addresses are in it, and how to copy it. Knows nothing of MPI.
//!
//! A driver is used only once the program itself has loaded it. Until then [`may_be_in_use`] is false, and is all that
//! a call pays. [`locate`] gives the [`Allocation`] at an address, whose [`Context`] lends streams and pinned memory.
//!
//! This crate is internal to Ferrule, and may change in any release.

mod context;
mod cuda;
mod driver;
mod loader;
mod mappings;

use std::ops::Range;
use std::sync::OnceLock;

pub use self::context::{CHUNK, Chunk, Context, Stream};
pub use self::cuda::Cuda;
use self::driver::Driver;
pub use self::driver::{Error, Extent, Handle, Result, Side};
pub use self::mappings::{Export, Mapping};

/// What each context may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Bytes of pinned host memory.
    pub pinned_bytes: usize,
    /// Bytes of other processes' allocations that stay mapped.
    pub mapped_bytes: usize,
}

static LIMITS: OnceLock<Limits> = OnceLock::new();
static DRIVER: OnceLock<Option<Cuda>> = OnceLock::new();

/// Sets the limits, unless they have been set.
pub fn set_limits(limits: Limits) {
    LIMITS.get_or_init(|| limits);
}

fn limits() -> Limits {
    LIMITS.get().copied().unwrap_or(Limits { pinned_bytes: 0, mapped_bytes: 0 })
}

/// False if every address is certainly in host memory.
#[inline(always)]
pub fn may_be_in_use() -> bool {
    loader::has_news()
}

fn driver() -> Option<&'static dyn Driver> {
    let driver = match DRIVER.get() {
        Some(driver) => driver,
        None => {
            // The loader's lock is not taken inside the cell's, since a library's initialiser may call MPI.
            let opened = Cuda::open(loader::find(Cuda::STEM)?)?;
            let complain = |error: &Error| eprintln!("ferrule: buffers cannot be in GPU memory: {error}");
            DRIVER.get_or_init(|| opened.inspect_err(complain).ok())
        }
    };
    driver.as_ref().map(|driver| driver as _)
}

/// Whether the program has loaded a driver.
pub fn is_in_use() -> bool {
    may_be_in_use() && driver().is_some()
}

/// Device or managed memory that the program has allocated.
pub struct Allocation {
    /// Its addresses.
    pub bytes: Range<usize>,
    /// The context in which to copy it.
    pub context: &'static Context,
    /// Tells it from earlier allocations at the same address.
    id: u64,
    /// Whether other processes can map it.
    pub is_shareable: bool,
}

/// The allocation that an address is in, unless that is host memory.
pub fn locate(address: usize) -> Option<Allocation> {
    let driver = may_be_in_use().then(driver)??;
    let driver::Found { bytes, id, owner, is_shareable } = driver.locate(address)?;
    Some(Allocation { bytes, context: Context::of(driver, owner), id, is_shareable })
}
