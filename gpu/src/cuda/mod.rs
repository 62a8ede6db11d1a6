//! NVIDIA's driver.
//!
//! # Rules
//!
//! 1. Each pointer that a call gets is to a local variable of the type that the driver documents.
//! 2. A context is used only for memory that the program has in it, and so while the program keeps it alive.

mod api;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use libloading::os::unix::Library;

use self::api::{Api, Attribute, IpcHandle, Memcpy, Side2d, Side3d, call};
use crate::driver::{Driver, Error, Extent, Found, Handle, Owner, Queue, Result, Side};

/// NVIDIA's driver.
pub struct Cuda {
    api: Api,
    /// The primary context of each device for which one has been needed.
    primaries: Mutex<BTreeMap<i32, usize>>,
}

impl Cuda {
    pub(crate) const STEM: &str = "libcuda.so";

    /// The driver that the program has loaded from a `file`, unless it has just unloaded that again.
    pub(crate) fn open(file: PathBuf) -> Option<Result<Self>> {
        // SAFETY: it loads nothing.
        Some(Self::of(Ok(unsafe { Library::open(Some(file), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?)))
    }

    /// Loads the driver, as a program does.
    pub fn load() -> Result<Self> {
        // SAFETY: its initialisers may run at any time.
        Self::of(unsafe { Library::new("libcuda.so.1") })
    }

    fn of(library: std::result::Result<Library, libloading::Error>) -> Result<Self> {
        let api = library.and_then(Api::of).map_err(|error| Error(error.to_string()))?;
        Ok(Self { api, primaries: Mutex::default() })
    }

    /// The newest version of CUDA that it supports, such as `12.4`.
    pub fn version(&self) -> Result<String> {
        let mut version = 0;
        // SAFETY: by rule 1.
        unsafe { call!(self.api, cuDriverGetVersion(&raw mut version)) }?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Allocates `len` bytes for good, as a program does, on the device that falls to a `rank`, and gives their address.
    pub fn allocate(&self, rank: u32, len: usize) -> Result<usize> {
        let (mut devices, mut address) = (0, 0);
        // SAFETY: by rule 1.
        unsafe {
            call!(self.api, cuInit(0))?;
            call!(self.api, cuDeviceGetCount(&raw mut devices))?;
            self.within(self.primary(rank as i32 % devices.max(1))?, || {
                call!(self.api, cuMemAlloc_v2(&raw mut address, len))
            })?;
        }
        Ok(address)
    }

    /// Makes a context current for the length of some `calls`, which a graph that the program is capturing then allows.
    fn within<T>(&self, owner: Owner, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: by rule 2.
        unsafe { call!(self.api, cuCtxPushCurrent_v2(owner.handle)) }?;
        let (mut mode, mut popped) = (api::STREAM_CAPTURE_MODE_RELAXED, 0);
        // SAFETY: by rule 1.
        let mut swap_mode = || unsafe { call!(self.api, cuThreadExchangeStreamCaptureMode(&raw mut mode)) };
        let outcome = swap_mode().and_then(|()| {
            let outcome = calls();
            swap_mode().and(outcome)
        });
        // SAFETY: by rule 1.
        unsafe { call!(self.api, cuCtxPopCurrent_v2(&raw mut popped)) }.and(outcome)
    }

    fn identify(&self, handle: usize) -> Result<Owner> {
        let mut id = 0;
        // SAFETY: by rules 1 and 2.
        let code = self.api.cuCtxGetId.map_or(api::SUCCESS, |get| unsafe { get(handle, &raw mut id) });
        self.api.check("cuCtxGetId", code).map(|()| Owner { handle, id })
    }

    /// A device's primary context. It is retained again if the program has reset it.
    fn primary(&self, ordinal: i32) -> Result<Owner> {
        let mut primaries = self.primaries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(owner) = primaries.get(&ordinal).and_then(|&handle| self.identify(handle).ok()) {
            return Ok(owner);
        }
        let (mut device, mut handle) = (0, 0);
        // SAFETY: by rule 1.
        unsafe {
            call!(self.api, cuDeviceGet(&raw mut device, ordinal))?;
            call!(self.api, cuDevicePrimaryCtxRetain(&raw mut handle, device))?;
        }
        primaries.insert(ordinal, handle);
        self.identify(handle)
    }
}

impl Driver for Cuda {
    fn locate(&self, address: usize) -> Option<Found> {
        use Attribute::*;
        const ASKED: [Attribute; 9] = [
            Context,
            MemoryType,
            IsManaged,
            DeviceOrdinal,
            BufferId,
            IsLegacyIpcCapable,
            RangeStart,
            RangeSize,
            SyncMemops,
        ];
        // Each answer is a word, or the low bytes of one.
        let mut answers = [0usize; ASKED.len()];
        let places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast());
        // SAFETY: by rule 1. It fails before the program has initialised the driver, when there is no GPU memory.
        let code =
            unsafe { (self.api.cuPointerGetAttributes)(ASKED.len() as u32, ASKED.as_ptr(), places.as_ptr(), address) };
        let [context, memory_type, is_managed, ordinal, id, is_shareable, start, len, is_synchronous] = answers;
        if code != api::SUCCESS || memory_type != api::DEVICE_MEMORY as usize && is_managed == 0 {
            return None;
        }
        // Programs count on `cudaMemcpy` and `cudaMemset` to have ended when they return, which only this makes sure of.
        if context != 0 && is_synchronous == 0 {
            // SAFETY: by rule 1. If it fails, the program's copies are as the driver documents them.
            unsafe { (self.api.cuPointerSetAttribute)(&1, SyncMemops, address) };
        }
        // Memory from a pool, or that the program has mapped itself, belongs to a device and to no context. A context
        // that is broken is still told from the host, and the first copy then says what is wrong with it.
        let owner = if context == 0 { self.primary(ordinal as i32) } else { self.identify(context) };
        let owner = owner.unwrap_or(Owner { handle: context, id: u64::MAX });
        Some(Found { bytes: start..start + len, id: id as u64, owner, is_shareable: is_shareable != 0 })
    }

    fn create_stream(&self, owner: Owner) -> Result<Queue> {
        let mut handle = 0;
        // SAFETY: by rule 1.
        self.within(owner, || unsafe { call!(self.api, cuStreamCreate(&raw mut handle, api::STREAM_NON_BLOCKING)) })?;
        Ok(Queue { owner, handle })
    }

    unsafe fn pin(&self, owner: Owner, bytes: Range<usize>) -> Result<()> {
        // SAFETY: the caller never frees the memory.
        self.within(owner, || unsafe { call!(self.api, cuMemHostRegister_v2(bytes.start, bytes.len(), 0)) })
    }

    unsafe fn copy(&self, stream: Queue, from: Side, to: Side, extent: Extent) -> Result<()> {
        let (memory_type, Extent { width, rows, planes }) = (api::UNIFIED_MEMORY, extent);
        let flat = |Side { address, pitch, .. }| Side2d { memory_type, address, pitch, ..Side2d::default() };
        let deep = |Side { address, pitch, plane_pitch }| Side3d {
            memory_type,
            address,
            pitch,
            height: plane_pitch / pitch,
            ..Side3d::default()
        };
        // SAFETY: the caller answers for the memory, and rule 1 holds for the descriptions.
        self.within(stream.owner, || unsafe {
            match (rows, planes) {
                (1, 1) => call!(self.api, cuMemcpyAsync(to.address, from.address, width, stream.handle)),
                (_, 1) => {
                    let copy = Memcpy { from: flat(from), to: flat(to), extent: [width, rows] };
                    call!(self.api, cuMemcpy2DAsync_v2(&raw const copy, stream.handle))
                }
                _ => {
                    let copy = Memcpy { from: deep(from), to: deep(to), extent: [width, rows, planes] };
                    call!(self.api, cuMemcpy3DAsync_v2(&raw const copy, stream.handle))
                }
            }
        })
    }

    fn is_idle(&self, stream: Queue) -> Result<bool> {
        // SAFETY: the stream lasts as long as its context (rule 2).
        self.within(stream.owner, || match unsafe { (self.api.cuStreamQuery)(stream.handle) } {
            api::NOT_READY => Ok(false),
            code => self.api.check("cuStreamQuery", code).map(|()| true),
        })
    }

    fn wait(&self, stream: Queue) -> Result<()> {
        // SAFETY: the stream lasts as long as its context (rule 2).
        self.within(stream.owner, || unsafe { call!(self.api, cuStreamSynchronize(stream.handle)) })
    }

    fn export(&self, owner: Owner, start: usize) -> Result<Handle> {
        let mut handle = IpcHandle([0; size_of::<Handle>()]);
        // SAFETY: by rule 1.
        self.within(owner, || unsafe { call!(self.api, cuIpcGetMemHandle(&raw mut handle, start)) })?;
        Ok(handle.0)
    }

    fn map(&self, owner: Owner, handle: &Handle) -> Result<usize> {
        let (mut start, handle, flags) = (0, IpcHandle(*handle), api::IPC_LAZY_ENABLE_PEER_ACCESS);
        // SAFETY: by rule 1.
        self.within(owner, || unsafe { call!(self.api, cuIpcOpenMemHandle_v2(&raw mut start, handle, flags)) })?;
        Ok(start)
    }

    unsafe fn unmap(&self, owner: Owner, start: usize) -> Result<()> {
        // SAFETY: the caller has done with the mapping.
        self.within(owner, || unsafe { call!(self.api, cuIpcCloseMemHandle(start)) })
    }
}
