//! MPI's semantics: matching, protocols, requests, datatypes, collectives, windows and files. Knows no ABI.

mod error;

pub use error::{Class, Error, Result};
