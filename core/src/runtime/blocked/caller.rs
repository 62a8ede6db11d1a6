//! Which MPI procedure this thread is in, and who called it, read off the stack.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

const MAX_FRAMES: usize = 64;

/// The unwinder's codes for "go on" and "stop".
const NO_REASON: c_int = 0;
const NORMAL_STOP: c_int = 4;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, frames: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

struct Frame {
    object: String,
    /// The exported function that it is in, if it is in one.
    function: String,
    /// The address of the call, as a debugger knows it in the object's file.
    address: u64,
}

/// The procedure's name, and the object and address of the program's call to it.
pub(super) fn find() -> Option<(String, Option<(String, u64)>)> {
    let mut frames = return_addresses().into_iter().filter_map(|address| Frame::at(address.saturating_sub(1)));
    let name = frames.find_map(|frame| {
        let name = frame.function.trim_start_matches('P');
        name.starts_with("MPI_").then(|| name.trim_end_matches("_c").to_owned())
    })?;
    let is_ours = |frame: &Frame| frame.object.rsplit('/').next().is_some_and(|file| file.starts_with("libmpi"));
    let site = frames.find(|frame| !is_ours(frame)).and_then(|frame| {
        // The loader knows the program by the name it was started under, which need not be a path.
        let is_program = !Path::new(&frame.object).is_absolute();
        let object = if is_program { std::env::current_exe().ok()?.to_str()?.to_owned() } else { frame.object };
        Some((object, frame.address))
    });
    Some((name, site))
}

fn return_addresses() -> Vec<usize> {
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: `frames` is the vector below, and `context` is the unwinder's, for the length of this call.
        let (frames, address) = unsafe { (&mut *frames.cast::<Vec<usize>>(), _Unwind_GetIP(context)) };
        frames.push(address);
        if frames.len() < MAX_FRAMES { NO_REASON } else { NORMAL_STOP }
    }
    let mut frames = Vec::new();
    // SAFETY: it only reads the stack, and stops at a frame that it has no table for.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames
}

impl Frame {
    fn at(address: usize) -> Option<Self> {
        // SAFETY: `dladdr` takes any address. What it points to belongs to an object that has a frame on this stack,
        // so it stays loaded, and starts with an ELF header.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(address as *const _, &mut info) == 0 {
                return None;
            }
            let text =
                |name: *const c_char| name.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy().into_owned());
            let is_fixed = (*info.dli_fbase.cast::<libc::Elf64_Ehdr>()).e_type == libc::ET_EXEC;
            Some(Self {
                object: text(info.dli_fname)?,
                function: text(info.dli_sname).unwrap_or_default(),
                address: (address - if is_fixed { 0 } else { info.dli_fbase as usize }) as u64,
            })
        }
    }
}
