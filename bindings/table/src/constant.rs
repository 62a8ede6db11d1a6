//! Named constants, and the three ABIs that give them values.

use crate::kind::HANDLES;

/// A binary interface for C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's: `libmpi.so.12`.
    Mpich,
    /// The one that MPI 5.0 defines: `libmpi_abi.so.1`.
    Standard,
    /// That of Open MPI 4.1 and 5.0: `libmpi.so.40`.
    OpenMpi,
}

impl Abi {
    /// All of them, in the order of the table's columns.
    pub const ALL: [Self; 3] = [Self::Mpich, Self::Standard, Self::OpenMpi];

    /// The name of its directory among the generated files.
    pub(crate) fn name(self) -> &'static str {
        ["mpich", "abi", "openmpi"][self as usize]
    }

    /// Where one of its headers is installed.
    pub(crate) fn header(self, file: &str) -> String {
        if self == Self::Mpich { format!("include/{file}") } else { format!("include/{}/{file}", self.name()) }
    }
}

/// The library knows each of Open MPI's predefined objects by a number. Its lowest bits, this many, are the Fortran
/// handle, and the others tell the kinds apart.
pub(crate) const FORTRAN_HANDLE_BITS: u32 = 7;

/// What a constant is in one ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The ABI lacks the constant.
    Absent,
    /// A number, whatever its C type.
    Number(i32),
    /// The address of an exported function.
    Function(&'static str),
    /// An exported variable of the constant's own name.
    Variable,
    /// A handle that is the address of an exported object.
    Object {
        /// The object's name.
        symbol: &'static str,
        /// The handle in Fortran.
        fortran: i32,
    },
}

/// A named constant.
#[derive(Clone, Debug)]
pub struct Constant {
    /// The name without `MPI_`.
    pub name: &'static str,
    /// The C type without `MPI_`, such as `int`, `Comm` or `Status*`.
    pub kind: &'static str,
    pub(crate) values: [Value; 3],
}

impl Constant {
    /// Its name in C: `X_NAME` is `MPIX_NAME`, and `OMPI_NAME` stays as it is.
    pub fn c_name(&self) -> String {
        match self.name.split_once('_') {
            Some(("OMPI", _)) => self.name.into(),
            Some(("X", _)) => format!("MPI{}", self.name),
            _ => format!("MPI_{}", self.name),
        }
    }

    /// Its value in `abi`.
    pub fn value(&self, abi: Abi) -> Value {
        self.values[abi as usize]
    }

    /// Its value in `abi`, if that is a number, or the number by which the library knows its object.
    pub fn number(&self, abi: Abi) -> Option<i32> {
        match self.value(abi) {
            Value::Number(number) => Some(number),
            Value::Object { fortran, .. } => {
                let kind = HANDLES.iter().position(|&kind| kind == self.kind).expect("an object is a handle");
                Some((kind as i32 + 1) << FORTRAN_HANDLE_BITS | fortran)
            }
            _ => None,
        }
    }
}
