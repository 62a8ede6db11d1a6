//! Errors: the standard's class, and a message that names the cause.

use std::fmt;

/// The result of an MPI operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. One pointer wide, so that success costs a single register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    /// An error of `class`. The `message` starts in lower case and names the cause.
    #[cold]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new((class, message.to_string())))
    }

    /// The standard's class of this error.
    pub fn class(&self) -> Class {
        self.0.0
    }

    /// Whether it comes of a lost process or a revocation, and so of no mistake in the call.
    pub fn is_interruption(&self) -> bool {
        matches!(self.class(), Class::ProcFailed | Class::ProcFailedPending | Class::Revoked)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from a [`Class`] and a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($class, $($message)+).into());
        }
    };
}

macro_rules! classes {
    ($($name:ident = $meaning:literal,)+) => {
        /// The standard's error classes: `Class::NoMem` is `MPI_ERR_NO_MEM`. Each ABI numbers them in its own way.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Class {
            $(#[doc = $meaning] $name,)+
        }

        impl Class {
            /// Every class.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            /// What the class means, in a few words.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => $meaning,)+
                }
            }
        }
    };
}

classes! {
    Buffer = "invalid buffer",
    Count = "invalid count",
    Type = "invalid datatype",
    Tag = "invalid tag",
    Comm = "invalid communicator",
    Rank = "invalid rank",
    Request = "invalid request",
    Root = "invalid root",
    Group = "invalid group",
    Op = "invalid operation",
    Topology = "invalid topology",
    Dims = "invalid dimensions",
    Arg = "invalid argument",
    Unknown = "unknown error",
    Truncate = "message truncated",
    Other = "other error",
    Intern = "internal error",
    Pending = "request still pending",
    InStatus = "the error is in a status",
    Access = "permission denied",
    Amode = "invalid access mode",
    Assert = "invalid assertion",
    BadFile = "invalid file name",
    Base = "invalid base address",
    Conversion = "data conversion failed",
    Disp = "invalid displacement",
    DupDatarep = "data representation already defined",
    FileExists = "file exists",
    FileInUse = "file in use",
    File = "invalid file",
    InfoKey = "invalid info key",
    InfoNokey = "no such info key",
    InfoValue = "invalid info value",
    Info = "invalid info",
    Io = "input or output failed",
    Keyval = "invalid attribute key",
    Locktype = "invalid lock type",
    Name = "no such service name",
    NoMem = "out of memory",
    NotSame = "arguments differ between ranks",
    NoSpace = "no space left",
    NoSuchFile = "no such file",
    Port = "invalid port",
    Quota = "quota exceeded",
    ReadOnly = "read-only file",
    RmaAttach = "memory cannot be attached",
    RmaConflict = "conflicting accesses to a window",
    RmaRange = "access outside the window",
    RmaShared = "memory cannot be shared",
    RmaSync = "wrong synchronisation of a window",
    Service = "invalid service name",
    Size = "invalid size",
    Spawn = "cannot spawn",
    UnsupportedDatarep = "unsupported data representation",
    UnsupportedOperation = "unsupported operation",
    Win = "invalid window",
    RmaFlavor = "wrong kind of window",
    ProcAborted = "a peer has aborted",
    ValueTooLarge = "value too large",
    Session = "invalid session",
    Errhandler = "invalid error handler",
    Abi = "ABI error",
    ProcFailed = "a process has failed",
    ProcFailedPending = "a process has failed that the pending receive might have matched",
    Revoked = "the communicator has been revoked",
}
