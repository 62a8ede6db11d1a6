//! Named constants, and the two ABIs that give them values.

/// A binary interface for C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's: `libmpi.so.12`.
    Mpich,
    /// The one that MPI 5.0 defines: `libmpi_abi.so.1`.
    Standard,
}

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
}

/// A named constant.
#[derive(Clone, Debug)]
pub struct Constant {
    /// The name without `MPI_`.
    pub name: &'static str,
    /// The C type without `MPI_`, such as `int`, `Comm` or `Status*`.
    pub kind: &'static str,
    pub(crate) values: [Value; 2],
}

impl Constant {
    /// Its name in C: `X_NAME` is `MPIX_NAME`.
    pub fn c_name(&self) -> String {
        format!("MPI{}{}", if self.name.starts_with("X_") { "" } else { "_" }, self.name)
    }

    /// Its value in `abi`.
    pub fn value(&self, abi: Abi) -> Value {
        self.values[abi as usize]
    }

    /// Its value in `abi`, if that is a number.
    pub fn number(&self, abi: Abi) -> Option<i32> {
        match self.value(abi) {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }
}
