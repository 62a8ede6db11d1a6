//! The API table, and everything that is generated from it.
//!
//! [`Table`] is `bindings/api/` parsed; its README gives the notation. Each of the other modules turns it into the
//! source text of one language. The table is part of the build, so a mistake in it panics and names the line.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

/// Appends a formatted line to a `String`.
macro_rules! emit {
    ($text:expr, $($line:tt)+) => {{
        $text.push_str(&format!($($line)+));
        $text.push('\n');
    }};
}

pub mod c;
mod constant;
pub mod fortran;
mod kind;
pub mod manual;
mod parse;
pub mod pascal;
mod procedure;

pub use constant::{Abi, Constant, Value};
pub use kind::Kind;
pub use procedure::{Direction, Form, Parameter, Procedure};

/// A generated file: where it goes, and its text.
pub type File = (String, String);

/// MPI's procedures, callback types and constants.
pub struct Table {
    /// The procedures, with a collective's three forms listed separately.
    pub procedures: Vec<Procedure>,
    /// The types of the functions that a program supplies.
    pub callbacks: Vec<Procedure>,
    /// The named constants.
    pub constants: Vec<Constant>,
}

impl Table {
    /// Parses the table.
    pub fn read() -> Self {
        macro_rules! chapters {
            ($($name:literal)+) => { concat!($(include_str!(concat!("../inputs/api/", $name, ".api"))),+) };
        }
        let text = chapters!(
            "point_to_point" "requests" "datatypes" "collectives" "communicators" "attributes" "topologies" "errors"
            "environment" "processes" "windows" "files" "tools" "conversions" "recovery" "legacy"
        );
        let (callbacks, procedures) = parse::procedures(text, chapters!("defaults"));
        Self { procedures, callbacks, constants: parse::constants(chapters!("constants")) }
    }

    /// The procedures of one ABI.
    pub fn procedures_of(&self, abi: Abi) -> impl Iterator<Item = &Procedure> {
        self.procedures.iter().filter(move |procedure| procedure.is_in(abi))
    }
}

/// `items` with commas between them.
fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
