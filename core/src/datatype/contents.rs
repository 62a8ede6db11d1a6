//! The constructors of datatypes, as values: what a type is made from is also what decoding it gives back.

use super::{Datatype, Predefined};

/// A constructor and its arguments. Lists that describe the same blocks or dimensions are equally long.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the arguments of the call that each variant names")]
pub enum Contents {
    /// A predefined type.
    Named(Predefined),
    /// `MPI_Type_dup`
    Dup { old: Datatype },
    /// `MPI_Type_contiguous`
    Contiguous { count: usize, old: Datatype },
    /// `MPI_Type_vector`: the stride is in extents of `old`.
    Vector { count: usize, length: usize, stride: isize, old: Datatype },
    /// `MPI_Type_create_hvector`: the stride is in bytes.
    Hvector { count: usize, length: usize, stride: isize, old: Datatype },
    /// `MPI_Type_indexed`: displacements are in extents of `old`.
    Indexed { lengths: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    /// `MPI_Type_create_hindexed`: displacements are in bytes.
    Hindexed { lengths: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    /// `MPI_Type_create_indexed_block`
    IndexedBlock { length: usize, displacements: Vec<isize>, old: Datatype },
    /// `MPI_Type_create_hindexed_block`
    HindexedBlock { length: usize, displacements: Vec<isize>, old: Datatype },
    /// `MPI_Type_create_struct`
    Struct { lengths: Vec<usize>, displacements: Vec<isize>, types: Vec<Datatype> },
    /// `MPI_Type_create_subarray`
    Subarray { sizes: Vec<usize>, subsizes: Vec<usize>, starts: Vec<usize>, order: Order, old: Datatype },
    /// `MPI_Type_create_darray`
    Darray { size: usize, rank: usize, dimensions: Vec<Distributed>, order: Order, old: Datatype },
    /// `MPI_Type_create_resized`
    Resized { lb: isize, extent: isize, old: Datatype },
    /// `MPI_Type_create_f90_real`, with `None` for `MPI_UNDEFINED`.
    F90Real { precision: Option<i32>, range: Option<i32> },
    /// `MPI_Type_create_f90_complex`
    F90Complex { precision: Option<i32>, range: Option<i32> },
    /// `MPI_Type_create_f90_integer`
    F90Integer { range: i32 },
    /// `MPI_Type_get_value_index`. Where the pair has a name, constructing it gives the predefined type.
    ValueIndex { value: Predefined, index: Predefined },
}

/// Which index of an array varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distributed {
    /// The length of the whole array.
    pub size: usize,
    /// How it is dealt out.
    pub distribution: Distribution,
    /// The length of a block, or `None` for `MPI_DISTRIBUTE_DFLT_DARG`.
    pub block: Option<usize>,
    /// The length of the process grid.
    pub processes: usize,
}

/// How a dimension is dealt out to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block each.
    Block,
    /// Blocks in turn.
    Cyclic,
    /// Not at all.
    None,
}

impl Contents {
    /// The datatypes among the arguments.
    pub fn types(&self) -> &[Datatype] {
        match self {
            Self::Dup { old }
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Hvector { old, .. }
            | Self::Indexed { old, .. }
            | Self::Hindexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::HindexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => std::slice::from_ref(old),
            Self::Struct { types, .. } => types,
            Self::Named(_)
            | Self::F90Real { .. }
            | Self::F90Complex { .. }
            | Self::F90Integer { .. }
            | Self::ValueIndex { .. } => &[],
        }
    }
}
