//! Data representations: how values are laid out in a file.

use std::ops::Range;
use std::sync::Arc;

use crate::{Buffer, Contents, Datatype, Result};

/// The program's own representation. Its methods are called with no lock held.
pub trait Conversion: Send + Sync {
    /// The bytes that a predefined type takes in the file.
    fn extent(&self, predefined: &Datatype) -> Result<usize>;
    /// Converts these `items` of the predefined values in `data` to the `file`'s form, or from it if not `writing`.
    /// False if the two forms are the same, so that a plain copy will do.
    fn convert(&self, writing: bool, data: &Buffer<'_>, items: Range<usize>, file: &mut [u8]) -> Result<bool>;
}

/// A view's data representation.
#[derive(Clone)]
pub enum Representation {
    /// As in memory: `native` and `internal`.
    Native,
    /// The standard's portable one.
    External32,
    /// One that the program has registered.
    User(Arc<dyn Conversion>),
}

impl Representation {
    /// The layout that `datatype` has in a file, made of bytes. Displacements in elements scale, and those in bytes do
    /// not.
    pub(super) fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        let mut contents = datatype.contents().clone();
        let len = match (self, &mut contents) {
            (Self::Native, _) => return Ok(datatype.clone()),
            (_, Contents::Struct { types, .. }) => {
                types.iter_mut().try_for_each(|old| self.in_file(old).map(|new| *old = new)).map(|()| None)?
            }
            (
                _,
                Contents::Dup { old }
                | Contents::Contiguous { old, .. }
                | Contents::Vector { old, .. }
                | Contents::Hvector { old, .. }
                | Contents::Indexed { old, .. }
                | Contents::Hindexed { old, .. }
                | Contents::IndexedBlock { old, .. }
                | Contents::HindexedBlock { old, .. }
                | Contents::Subarray { old, .. }
                | Contents::Darray { old, .. }
                | Contents::Resized { old, .. },
            ) => self.in_file(old).map(|new| *old = new).map(|()| None)?,
            _ if datatype.size() == 0 => return Ok(datatype.clone()),
            (Self::External32, _) => Some(datatype.external32_size(1)?),
            (Self::User(conversion), _) => Some(conversion.extent(datatype)?),
        };
        Datatype::new(len.map_or(contents, |count| Contents::Contiguous { count, old: Datatype::BYTE }))
            .inspect(Datatype::commit)
    }

    /// The bytes of data that one element has in a file.
    pub(super) fn size_in_file(&self, datatype: &Datatype) -> Result<usize> {
        match self {
            Self::Native => Ok(datatype.size()),
            Self::External32 => datatype.external32_size(1),
            Self::User(_) => Ok(self.in_file(datatype)?.size()),
        }
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self, Self::Native)
    }
}
