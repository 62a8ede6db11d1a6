//! The part of NVIDIA's driver API that Ferrule calls.
//!
//! The crates for this API either link the driver or load it themselves. Ferrule must use just the copy that the
//! program has loaded, so it declares these functions itself.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;

use libloading::os::unix::Library;

use crate::driver::{Error, Handle, Result};

/// A `CUresult`.
pub(super) type Code = i32;
pub(super) const SUCCESS: Code = 0;
pub(super) const NOT_READY: Code = 600;

/// Values of `CUmemorytype`.
pub(super) const DEVICE_MEMORY: u32 = 2;
pub(super) const UNIFIED_MEMORY: u32 = 4;

pub(super) const STREAM_NON_BLOCKING: u32 = 1;
pub(super) const STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub(super) const IPC_LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// A `CUpointer_attribute`.
#[repr(i32)]
pub(super) enum Attribute {
    Context = 1,
    MemoryType = 2,
    SyncMemops = 6,
    BufferId = 7,
    IsManaged = 8,
    DeviceOrdinal = 9,
    IsLegacyIpcCapable = 10,
    RangeStart = 11,
    RangeSize = 12,
}

/// A `CUipcMemHandle`, which is passed by value.
#[repr(C)]
pub(super) struct IpcHandle(pub(super) Handle);

/// The fields of one side in a `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Side2d {
    pub(super) origin: [usize; 2],
    pub(super) memory_type: u32,
    pub(super) host: usize,
    pub(super) address: usize,
    pub(super) array: usize,
    pub(super) pitch: usize,
}

/// The fields of one side in a `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Side3d {
    pub(super) origin_and_level: [usize; 4],
    pub(super) memory_type: u32,
    pub(super) host: usize,
    pub(super) address: usize,
    pub(super) array: usize,
    pub(super) reserved: usize,
    pub(super) pitch: usize,
    pub(super) height: usize,
}

/// A `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D`.
#[repr(C)]
pub(super) struct Memcpy<S, const DIMENSIONS: usize> {
    pub(super) from: S,
    pub(super) to: S,
    pub(super) extent: [usize; DIMENSIONS],
}

const _: () = assert!(size_of::<Memcpy<Side2d, 2>>() == 128 && size_of::<Memcpy<Side3d, 3>>() == 200);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)+) => {
        /// Contexts, streams and device addresses are all words.
        #[expect(non_snake_case, reason = "the names are the driver's")]
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> Code,)+
            /// It came with CUDA 12.0.
            pub(super) cuCtxGetId: Option<unsafe extern "C" fn(usize, *mut u64) -> Code>,
        }

        impl Api {
            /// The library is never unloaded.
            pub(super) fn of(library: Library) -> std::result::Result<Self, libloading::Error> {
                let library = ManuallyDrop::new(library);
                // SAFETY: the signatures are the driver's documented ones.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)+
                        cuCtxGetId: library.get(b"cuCtxGetId").ok().map(|function| *function),
                    })
                }
            }
        }
    };
}

functions! {
    cuGetErrorName(Code, *mut *const c_char);
    cuDriverGetVersion(*mut i32);
    cuPointerGetAttributes(u32, *const Attribute, *const *mut c_void, usize);
    cuPointerSetAttribute(*const u32, Attribute, usize);
    cuThreadExchangeStreamCaptureMode(*mut u32);
    cuDeviceGet(*mut i32, i32);
    cuDevicePrimaryCtxRetain(*mut usize, i32);
    cuCtxPushCurrent_v2(usize);
    cuCtxPopCurrent_v2(*mut usize);
    cuStreamCreate(*mut usize, u32);
    cuStreamQuery(usize);
    cuStreamSynchronize(usize);
    cuMemHostRegister_v2(usize, usize, u32);
    cuMemcpyAsync(usize, usize, usize, usize);
    cuMemcpy2DAsync_v2(*const Memcpy<Side2d, 2>, usize);
    cuMemcpy3DAsync_v2(*const Memcpy<Side3d, 3>, usize);
    cuIpcGetMemHandle(*mut IpcHandle, usize);
    cuIpcOpenMemHandle_v2(*mut usize, IpcHandle, u32);
    cuIpcCloseMemHandle(usize);
    // Only the benchmark calls these.
    cuInit(u32);
    cuDeviceGetCount(*mut i32);
    cuMemAlloc_v2(*mut usize, usize);
}

impl Api {
    /// The outcome of a `function` that has returned a `code`.
    pub(super) fn check(&self, function: &str, code: Code) -> Result<()> {
        if code == SUCCESS {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: on success it stores the address of a constant string.
        let name = unsafe { ((self.cuGetErrorName)(code, &raw mut name) == SUCCESS).then(|| CStr::from_ptr(name)) };
        Err(Error(format!("{function} gives {} ({code})", name.unwrap_or(c"an unknown error").to_string_lossy())))
    }
}

/// Calls a function of an [`Api`], and checks its code.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(super) use call;
