//! The kinds of parameter. `api/README.md` says what each means.

/// The handle types that are integers in MPICH's ABI, and `File`, which is a pointer there.
pub(crate) const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// The handle types of the tool interface, which are pointers in every ABI.
pub(crate) const TOOL_HANDLES: [&str; 6] =
    ["T_enum", "T_cvar_handle", "T_pvar_handle", "T_pvar_session", "T_event_registration", "T_event_instance"];

/// The enumerations of the tool interface.
pub(crate) const TOOL_ENUMS: [&str; 2] = ["T_cb_safety", "T_source_order"];

/// What a parameter holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Int,
    Bool,
    Index,
    Count,
    Disp,
    Span,
    Aint,
    Offset,
    Large,
    Fint,
    Double,
    Void,
    Buffer,
    Memory,
    Address,
    Detached,
    Pointer,
    Value,
    Value1,
    String,
    Argv,
    Argvs,
    Weights,
    Errcodes,
    Range,
    Status,
    FStatus,
    F08Status,
    Handle(&'static str),
    Enum(&'static str),
    /// A function, and whether its type has a large-count form.
    Callback(&'static str, bool),
}

impl Kind {
    /// The kind that the table calls `name`, unless that is a callback type.
    pub(crate) fn named(name: &'static str) -> Option<Self> {
        Some(match name {
            "int" => Self::Int,
            "bool" => Self::Bool,
            "index" => Self::Index,
            "count" => Self::Count,
            "disp" => Self::Disp,
            "span" => Self::Span,
            "aint" => Self::Aint,
            "offset" => Self::Offset,
            "large" => Self::Large,
            "fint" => Self::Fint,
            "double" => Self::Double,
            "void" => Self::Void,
            "buffer" => Self::Buffer,
            "memory" => Self::Memory,
            "address" => Self::Address,
            "detached" => Self::Detached,
            "pointer" => Self::Pointer,
            "value" => Self::Value,
            "value1" => Self::Value1,
            "string" => Self::String,
            "argv" => Self::Argv,
            "argvs" => Self::Argvs,
            "weights" => Self::Weights,
            "errcodes" => Self::Errcodes,
            "range" => Self::Range,
            "Status" => Self::Status,
            "fstatus" => Self::FStatus,
            "f08status" => Self::F08Status,
            _ if HANDLES.contains(&name) || TOOL_HANDLES.contains(&name) => Self::Handle(name),
            _ if TOOL_ENUMS.contains(&name) => Self::Enum(name),
            _ => return None,
        })
    }

    /// Whether the large-count form has another type for it.
    pub(crate) fn grows(self) -> bool {
        matches!(self, Self::Count | Self::Disp | Self::Span | Self::Callback(_, true))
    }

    /// The kind of fixed size that it is in the ordinary or in the `large` form.
    pub(crate) fn sized(self, large: bool) -> Self {
        match (self, large) {
            (Self::Count | Self::Disp, false) => Self::Int,
            (Self::Disp, true) | (Self::Span, false) => Self::Aint,
            (Self::Count | Self::Span, true) => Self::Large,
            (Self::Callback(name, grows), _) => Self::Callback(name, grows && large),
            _ => self,
        }
    }

    /// Whether C has it as `void *`, whichever way the data goes.
    pub(crate) fn is_untyped(self) -> bool {
        use Kind::{Address, Buffer, Detached, Memory, Pointer, Value, Value1};
        matches!(self, Buffer | Memory | Address | Detached | Pointer | Value | Value1)
    }
}
