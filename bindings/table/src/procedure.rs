//! Procedures and their parameters.

use crate::{Abi, Kind};

/// Which way a parameter's data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The procedure reads it.
    In,
    /// The procedure reads it, and C passes its address.
    Borrowed,
    /// The procedure writes it.
    Out,
    /// The procedure reads and writes it.
    InOut,
}

/// Which of a collective's three procedures this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// One parameter. Fortran's `ierror` is not one.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The standard's name, which Fortran programs may use as a keyword.
    pub name: &'static str,
    /// What it holds.
    pub kind: Kind,
    /// Which way its data goes.
    pub direction: Direction,
    /// For an array or a string of known size: the parameter or constant that gives its length, or `""`.
    pub length: Option<&'static str>,
    /// Whether only the large-count form has it.
    pub large_only: bool,
    /// Whether it is decoded together with the parameter before it.
    pub(crate) joined: bool,
}

impl Parameter {
    /// Whether the procedure writes it.
    pub(crate) fn is_written(&self) -> bool {
        matches!(self.direction, Direction::Out | Direction::InOut)
    }

    /// Whether C passes it as an array.
    pub(crate) fn is_array(&self) -> bool {
        (self.length.is_some() && self.kind != Kind::String) || matches!(self.kind, Kind::Weights | Kind::Errcodes)
    }
}

/// A procedure, or the type of a callback.
#[derive(Clone, Debug)]
pub struct Procedure {
    /// The name in C.
    pub name: String,
    /// The parameters, with those of the large-count form.
    pub parameters: Vec<Parameter>,
    /// What it returns, if not an error code.
    pub returns: Option<Kind>,
    /// Its form, if it is a collective with three.
    pub form: Option<Form>,
    /// Whether it ends in `...`.
    pub(crate) variadic: bool,
    /// The Rust function that implements it.
    pub(crate) implementation: String,
    pub(crate) flags: Vec<&'static str>,
}

impl Procedure {
    pub(crate) fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// Whether MPI 5.0 defines it.
    pub fn is_standard(&self) -> bool {
        !self.is("removed") && self.name.starts_with("MPI_")
    }

    /// Whether it is an extension that every binding has.
    pub(crate) fn is_extension_in_all(&self) -> bool {
        self.name.starts_with("MPIX_") && self.is_in_fortran()
    }

    /// Whether the library of `abi` has it.
    pub(crate) fn is_in(&self, abi: Abi) -> bool {
        match abi {
            Abi::Mpich => !self.is("open-mpi"),
            Abi::Standard => !["mpich", "open-mpi", "no-abi", "removed"].iter().any(|flag| self.is(flag)),
            Abi::OpenMpi => !self.is("mpich"),
        }
    }

    /// Its other name in `abi`. Open MPI 4.1 has the persistent collectives as extensions.
    pub(crate) fn name_as_extension(&self, abi: Abi) -> Option<String> {
        (abi == Abi::OpenMpi && self.form == Some(Form::Persistent)).then(|| self.name.replacen("MPI", "MPIX", 1))
    }

    /// Whether `mpif.h` and `use mpi` have it.
    pub fn is_in_fortran(&self) -> bool {
        !self.is("c-only") && !self.name.starts_with("MPI_T_")
    }

    /// Whether `use mpi_f08` has it.
    pub fn is_in_f08(&self) -> bool {
        self.is_in_fortran() && !self.is("no-f08") && !self.is("removed")
    }

    /// Whether it has a large-count form.
    pub fn grows(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.kind.grows())
    }

    /// Its ordinary form, then its large-count form if it has one: whether each is large, and its name in C.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = (bool, String)> {
        [(false, self.name.clone())].into_iter().chain(self.grows().then(|| (true, format!("{}_c", self.name))))
    }

    /// The parameters of the ordinary or of the `large` form.
    pub(crate) fn parameters_of(&self, large: bool) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| large || !parameter.large_only)
    }
}
