//! Which MPI procedure this thread is in, and who has called it, read off the stack.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use ferrule_observe::source::{Frame, Site, file_name};
use rustc_hash::FxHashMap;

const MAX_FRAMES: usize = 64;

/// The unwinder's codes for "go on" and "stop".
const NO_REASON: c_int = 0;
const NORMAL_STOP: c_int = 4;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, frames: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// A call that has not returned.
struct Caller {
    returns_to: usize,
    /// The top of the called function's frame, which holds the return address.
    top: usize,
    object: String,
    /// The exported function that it is in, if it is in one.
    function: Option<String>,
    /// The address of the call, as a debugger knows it in the object's file.
    address: u64,
}

/// The site of a call that has come through the C library.
pub(super) fn site() -> Site {
    let mut callers = callers();
    let call = callers.find_map(|caller| {
        let name = caller.function.as_ref()?.trim_start_matches('P');
        name.starts_with("MPI").then(|| name.trim_end_matches("_c").to_owned())
    });
    Site { call, frame: callers.find(|caller| !caller.is_ours()).and_then(Caller::into_frame) }
}

/// The callers, innermost first.
fn callers() -> impl Iterator<Item = Caller> {
    type Found = Vec<(usize, usize)>;
    extern "C" fn visit(context: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: `found` is the vector below, and `context` is the unwinder's, for the length of this call.
        let (found, frame) =
            unsafe { (&mut *found.cast::<Found>(), (_Unwind_GetIP(context), _Unwind_GetCFA(context))) };
        found.push(frame);
        if found.len() < MAX_FRAMES { NO_REASON } else { NORMAL_STOP }
    }
    let mut found = Found::new();
    // SAFETY: it only reads the stack, and stops at a frame that it has no table for.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found.into_iter().filter_map(|(returns_to, top)| Caller::at(returns_to, top))
}

impl Caller {
    fn at(returns_to: usize, top: usize) -> Option<Self> {
        let address = returns_to.checked_sub(1)?;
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
                returns_to,
                top,
                object: text(info.dli_fname)?,
                function: text(info.dli_sname),
                address: (address - if is_fixed { 0 } else { info.dli_fbase as usize }) as u64,
            })
        }
    }

    /// Whether it is in the C library, or in one of the Fortran libraries that call that.
    fn is_ours(&self) -> bool {
        file_name(&self.object).starts_with("libmpi")
    }

    fn into_frame(self) -> Option<Frame> {
        // The loader knows the program by the name it was started under, which need not be a path.
        let is_program = !Path::new(&self.object).is_absolute();
        let object = if is_program { std::env::current_exe().ok()?.to_str()?.to_owned() } else { self.object };
        Some(Frame::Machine { object, address: self.address, symbol: self.function })
    }
}

/// What follows from a return address.
#[derive(Clone, Copy)]
enum Step<T> {
    /// It is in a Fortran library, whose own return address is so many bytes further up.
    Up(usize),
    /// It is the program's.
    Known(T),
}

/// Finds the program's call in a few loads, where the unwinder would take microseconds.
///
/// The library's frames have fixed sizes. So once the unwinder has shown where a procedure has its return address, that
/// is at the same distance from an `anchor` in every later call.
pub(super) struct Shortcut<T> {
    /// That distance, by the address of the procedure's name. A procedure whose caller cannot be found has its answer.
    first: FxHashMap<usize, Step<T>>,
    /// By that and a return address.
    later: FxHashMap<(usize, usize), Step<T>>,
}

impl<T> Default for Shortcut<T> {
    fn default() -> Self {
        Self { first: FxHashMap::default(), later: FxHashMap::default() }
    }
}

impl<T: Copy> Shortcut<T> {
    /// What `learn` makes of the caller of the procedure with this `name`, which it is asked once for each.
    ///
    /// # Safety
    ///
    /// The `anchor` is the address of a variable on this thread's stack. It is of the same variable, reached through
    /// the same calls from the exported function, whenever the name is the same.
    #[inline(always)]
    pub(super) unsafe fn find(
        &mut self,
        name: &'static str,
        anchor: usize,
        learn: impl FnOnce(Option<Frame>) -> T,
    ) -> T {
        let (name, mut place) = (name.as_ptr().addr(), anchor);
        let mut step = self.first.get(&name);
        while let Some(&Step::Up(distance)) = step {
            place += distance;
            // SAFETY: the same functions are on the stack as when a return address was found there.
            step = self.later.get(&(name, unsafe { word_at(place) }));
        }
        if let Some(&Step::Known(known)) = step { known } else { self.unwind(name, anchor, learn) }
    }

    #[cold]
    fn unwind(&mut self, name: usize, anchor: usize, learn: impl FnOnce(Option<Frame>) -> T) -> T {
        let mut callers = callers().peekable();
        let own = callers.peek().filter(|caller| caller.is_ours()).map(|caller| caller.object.clone());
        let (mut below, mut from) = (anchor, None);
        let mut note = |from: Option<usize>, step| match from {
            None => self.first.insert(name, step),
            Some(returns_to) => self.later.insert((name, returns_to), step),
        };
        // A static library cannot be told from the program.
        for caller in callers.skip_while(|caller| own.as_ref().is_none_or(|own| caller.object == *own)) {
            let mut places = (below..caller.top).step_by(size_of::<usize>()).rev();
            // SAFETY: the stack between two of its live frames can be read.
            let Some(place) = places.find(|&place| unsafe { word_at(place) } == caller.returns_to) else { break };
            note(from, Step::Up(place - below));
            (below, from) = (place, Some(caller.returns_to));
            if !caller.is_ours() {
                let known = learn(caller.into_frame());
                note(from, Step::Known(known));
                return known;
            }
        }
        let known = learn(None);
        note(from, Step::Known(known));
        known
    }
}

/// # Safety
///
/// The `place` is aligned, and is on this thread's stack.
#[inline(always)]
unsafe fn word_at(place: usize) -> usize {
    // SAFETY: the caller answers for that.
    unsafe { std::ptr::with_exposed_provenance::<usize>(place).read_volatile() }
}
