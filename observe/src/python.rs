//! The lines and the fate of a Python program, from the CPython that the process has loaded.
//!
//! There are two ways. A report must never wait for the interpreter's lock, so it has Python's own `faulthandler` write
//! the stack to a file in memory, on a signal that is otherwise ignored. `mpiexec` can do that from outside too. A
//! profile asks at every call, and takes the lock instead.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::{mem, ptr};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::crash::handler_of;
use crate::source::Frame;

/// Has a thread write its stack.
pub const SIGNAL: c_int = libc::SIGURG;
/// The name of the file that it is written to.
pub const FILE: &str = "ferrule-python-stack";

type Object = *mut c_void;
type AuditHook = unsafe extern "C" fn(*const c_char, Object, *mut c_void) -> c_int;

macro_rules! interpreter {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)+) => {
        #[expect(non_snake_case, reason = "the names are CPython's")]
        struct Interpreter {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)+
        }

        static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| {
            // SAFETY: each name ends in a null byte, and CPython's function of that name has this signature.
            unsafe {
                Some(Interpreter {$(
                    $name: mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($parameter),*) $(-> $result)?>>(
                        libc::dlsym(libc::RTLD_DEFAULT, concat!(stringify!($name), "\0").as_ptr().cast()),
                    )?,
                )+})
            }
        });
    };
}

interpreter! {
    Py_IsInitialized() -> c_int;
    Py_DecRef(Object);
    PyErr_Clear();
    PyEval_GetFrame() -> Object;
    PyFrame_GetCode(Object) -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyGILState_Check() -> c_int;
    PyGILState_Ensure() -> c_int;
    PyGILState_GetThisThreadState() -> *mut c_void;
    PyGILState_Release(c_int);
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyRun_SimpleStringFlags(*const c_char, *mut c_void) -> c_int;
    PySys_AddAuditHook(AuditHook, *mut c_void) -> c_int;
    PySys_GetObject(*const c_char) -> Object;
    PyUnicode_AsUTF8(Object) -> *const c_char;
}

/// The interpreter, if it is running and this is one of its threads.
#[inline]
fn interpreter() -> Option<&'static Interpreter> {
    // SAFETY: neither needs the lock.
    INTERPRETER
        .as_ref()
        .filter(|it| unsafe { (it.Py_IsInitialized)() != 0 && !(it.PyGILState_GetThisThreadState)().is_null() })
}

/// Whether the process has an interpreter that is not running, as in the handlers that follow its end.
pub fn has_ended() -> bool {
    // SAFETY: it needs no lock.
    INTERPRETER.as_ref().is_some_and(|it| unsafe { (it.Py_IsInitialized)() == 0 })
}

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Whether an exception has reached the top of the program.
pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

/// Has that noticed, if this thread holds an interpreter's lock. An audit hook works whatever `sys.excepthook` is.
pub fn watch_for_failure() {
    unsafe extern "C" fn hear(event: *const c_char, _: Object, _: *mut c_void) -> c_int {
        // SAFETY: the interpreter passes the event's name.
        if unsafe { CStr::from_ptr(event) } == c"sys.excepthook" {
            // A program goes on after an exception if it has a prompt.
            // SAFETY: a hook runs with the lock held.
            HAS_FAILED.store(
                INTERPRETER.as_ref().is_some_and(|it| unsafe { (it.PySys_GetObject)(c"ps1".as_ptr()) }.is_null()),
                Relaxed,
            );
        }
        0
    }
    // SAFETY: the first call needs no lock, and the second is made with it.
    unsafe {
        if let Some(python) = interpreter().filter(|it| (it.PyGILState_Check)() != 0)
            && (python.PySys_AddAuditHook)(hear, ptr::null_mut()) != 0
        {
            (python.PyErr_Clear)();
        }
    }
}

/// The file, and the handler that writes to it.
static WRITER: OnceLock<(Mutex<File>, libc::sighandler_t)> = OnceLock::new();

/// Has [`SIGNAL`] write stacks, if this thread holds an interpreter's lock and the program has no use for the signal.
pub fn offer_stacks() -> Option<()> {
    // SAFETY: it needs no lock.
    let python =
        interpreter().filter(|it| unsafe { (it.PyGILState_Check)() != 0 } && handler_of(SIGNAL) == libc::SIG_DFL)?;
    let file = File::from(memfd_create(FILE, MFdFlags::MFD_CLOEXEC).ok()?);
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).ok()?;
    let register = format!("__import__('faulthandler').register({SIGNAL}, {}, all_threads=False)", file.as_raw_fd());
    let code = CString::new(format!("try: {register}\nexcept Exception: pass\n")).ok()?;
    // SAFETY: this thread holds the lock, and null stands for no flags.
    unsafe { (python.PyRun_SimpleStringFlags)(code.as_ptr(), ptr::null_mut()) };
    let handler = Some(handler_of(SIGNAL)).filter(|&handler| handler != libc::SIG_DFL)?;
    WRITER.set((file.into(), handler)).ok()
}

/// The innermost line of this thread that is not mpi4py's own. It waits for nothing.
pub fn caller() -> Option<Frame> {
    let (file, _) = WRITER.get().filter(|&&(_, handler)| handler_of(SIGNAL) == handler)?;
    let file = file.lock().unwrap_or_else(PoisonError::into_inner);
    file.set_len(0).ok()?;
    // SAFETY: the handler only writes to the file.
    unsafe { libc::raise(SIGNAL) };
    let stack = read_stack(File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?);
    let is_own = |frame: &&Frame| !matches!(frame, Frame::Source { file, .. } if file.contains("/mpi4py/"));
    stack.iter().find(is_own).or(stack.first()).cloned()
}

/// The frames that have been written, innermost first.
pub fn read_stack(file: impl Read) -> Vec<Frame> {
    let frame = |line: &str| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(" in ")?;
        Some(Frame::Source { file: unescape(file), line: line.parse().ok()?, function: Some(unescape(function)) })
    };
    std::io::read_to_string(file).unwrap_or_default().lines().filter_map(frame).collect()
}

/// Python writes all but ASCII as `\xNN`, `\uNNNN` or `\UNNNNNNNN`.
fn unescape(text: &str) -> String {
    let escaped = |part: &str| {
        let digits = [('x', 2), ('u', 4), ('U', 8)].into_iter().find(|&(mark, _)| part.starts_with(mark))?.1;
        let character = char::from_u32(u32::from_str_radix(part.get(1..=digits)?, 16).ok()?)?;
        Some(format!("{character}{}", &part[digits + 1..]))
    };
    let mut parts = text.split('\\');
    let first = parts.next().map(String::from);
    first.into_iter().chain(parts.map(|part| escaped(part).unwrap_or_else(|| format!("\\{part}")))).collect()
}

/// The line that this thread is running, which it holds the interpreter's lock for.
pub struct Line {
    python: &'static Interpreter,
    state: c_int,
    /// A reference to the line's code, unless that has been kept for good.
    code: Object,
    number: u32,
}

impl Line {
    /// Waits for the lock, if the thread is running Python at all.
    #[inline]
    pub fn current() -> Option<Self> {
        let python = interpreter()?;
        // SAFETY: the thread is the interpreter's, and holds its lock from the first call until the value is dropped.
        unsafe {
            let mut line = Self { python, state: (python.PyGILState_Ensure)(), code: ptr::null_mut(), number: 0 };
            let frame = Some((python.PyEval_GetFrame)()).filter(|frame| !frame.is_null())?;
            (line.code, line.number) =
                ((python.PyFrame_GetCode)(frame), (python.PyFrame_GetLineNumber)(frame).max(0) as u32);
            Some(line)
        }
    }

    /// Tells it from every other line that has been [kept](Line::keep).
    pub fn key(&self) -> (usize, u32) {
        (self.code.addr(), self.number)
    }

    /// Describes it, and keeps its code for good, so that no other gets its key.
    pub fn keep(mut self) -> Frame {
        let (file, function) = (self.attribute(c"co_filename").unwrap_or_default(), self.attribute(c"co_name"));
        self.code = ptr::null_mut();
        Frame::Source { file, line: self.number, function }
    }

    fn attribute(&self, name: &CStr) -> Option<String> {
        let python = self.python;
        // SAFETY: the lock is held, and every code object has this attribute, which is a string.
        unsafe {
            let value = (python.PyObject_GetAttrString)(self.code, name.as_ptr());
            let text =
                (python.PyUnicode_AsUTF8)(value).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into());
            if text.is_none() {
                (python.PyErr_Clear)();
            }
            (python.Py_DecRef)(value);
            text
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // SAFETY: the lock is held, and `Py_DecRef` takes null.
        unsafe {
            (self.python.Py_DecRef)(self.code);
            (self.python.PyGILState_Release)(self.state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_read_with_any_names() {
        let text = "Stack (most recent call first):\n  File \"/a \"b\"/caf\\xe9\\x.py\", line 7 in \\u03c0\n  ...\n";
        let frame = Frame::Source { file: "/a \"b\"/café\\x.py".into(), line: 7, function: Some("π".into()) };
        assert_eq!(read_stack(text.as_bytes()), [frame]);
    }
}
