//! A copy in host memory of a buffer in a GPU's, for code that must load and store the elements where their type puts
//! them: the loops of reductions, and the program's callbacks.

use super::{Buffer, Scratch};
use crate::error::Result;

/// Stands in for a buffer. One that is in host memory is its own mirror.
pub struct Mirror<'a> {
    original: Buffer<'a>,
    copy: Option<Scratch>,
}

impl<'a> Mirror<'a> {
    /// A mirror whose elements are to be written before they are read.
    pub(crate) fn of(original: &Buffer<'a>) -> Result<Self> {
        let copy = original.is_on_gpu().then(|| Scratch::uninitialised(original.count(), original.datatype()));
        Ok(Self { original: original.clone(), copy: copy.transpose()? })
    }

    /// A mirror with the data.
    pub fn loaded(original: &Buffer<'a>) -> Result<Self> {
        Self::of(original).inspect(|mirror| mirror.copy.iter().for_each(|copy| original.copy_to(copy.buffer())))
    }

    /// Has the host `write` all of a buffer's elements.
    #[inline(always)]
    pub fn fill(original: &Buffer<'a>, write: impl FnOnce(&Buffer<'_>) -> Result<()>) -> Result<()> {
        if original.is_on_gpu() { Self::fill_copy(original, write) } else { write(original) }
    }

    #[cold]
    fn fill_copy(original: &Buffer<'a>, write: impl FnOnce(&Buffer<'_>) -> Result<()>) -> Result<()> {
        let mirror = Self::of(original)?;
        write(mirror.buffer()).inspect(|()| mirror.store())
    }

    /// The elements in host memory.
    pub fn buffer(&self) -> &Buffer<'_> {
        self.copy.as_ref().map_or(&self.original, Scratch::buffer)
    }

    /// Copies the data to the original.
    pub(crate) fn store(&self) {
        self.copy.iter().for_each(|copy| copy.buffer().copy_to(&self.original));
    }
}
