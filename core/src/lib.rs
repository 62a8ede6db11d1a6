//! MPI's semantics: matching, protocols, requests, datatypes, collectives, windows and files. Knows no ABI.

mod buffer;
mod datatype;
mod error;
mod op;

pub use buffer::{Buffer, Scratch};
pub use datatype::{Contents, Datatype, Distributed, Distribution, Order, Predefined, TypeClass};
pub use error::{Class, Error, Result};
pub use op::{Builtin, Kernel, Op};
