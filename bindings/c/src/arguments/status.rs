//! `MPI_Status`. Every ABI has its three public fields in a row. MPICH's has the private ones before them.

use ferrule_core::{Rank, Source, Status, Tag, ensure};

use super::{Array, Decode, FromInteger, Length, Name, ToInteger};
use crate::abi::{Abi, mpi};
use crate::failure::Result;

/// The start of a status.
#[repr(transparent)]
pub(crate) struct RawStatus(i32);

#[repr(C)]
pub(crate) struct PublicFields {
    pub(crate) source: i32,
    pub(crate) tag: i32,
    pub(crate) error: i32,
}

/// The low 32 bits of the number of bytes; then the rest, shifted over a bit that says "cancelled".
type PrivateFields = [u32; 2];

/// Room for a status of any ABI.
#[derive(Default)]
#[repr(align(8))]
pub(crate) struct OwnStatus([i32; 8]);

impl OwnStatus {
    pub(crate) fn variable(&mut self) -> StatusVariable {
        StatusVariable(self.0.as_mut_ptr().cast())
    }
}

/// A status of the program's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct StatusVariable(*mut RawStatus);

impl StatusVariable {
    /// Runs `access` on the fields.
    #[inline]
    fn fields<T>(self, access: impl FnOnce(&mut PublicFields, &mut PrivateFields) -> T) -> T {
        let (public, private) = if Abi::Mpich.is_ours() { (2, 0) } else { (0, 3) };
        // SAFETY: it was decoded from an argument, and the two parts do not overlap (rule 1 of the crate).
        unsafe { access(&mut *self.0.add(public).cast(), &mut *self.0.add(private).cast()) }
    }

    /// Runs `access` on the public fields.
    #[inline]
    pub(crate) fn public<T>(self, access: impl FnOnce(&mut PublicFields) -> T) -> T {
        self.fields(|public, _| access(public))
    }

    pub(crate) fn get(self) -> Status {
        self.fields(|&mut PublicFields { source, tag, .. }, &mut [low, high]| Status {
            // The program may have put any number there.
            source: Source::from_integer(source.into(), "".into()).unwrap_or(Source::Rank(Rank(source as u32))),
            tag: (tag != mpi::ANY_TAG.get()).then_some(Tag(tag as u32)),
            bytes: (high as usize >> 1) << 32 | low as usize,
            cancelled: high & 1 != 0,
        })
    }

    /// Copies the unused fields too, since programs compare whole statuses.
    pub(crate) fn copy_from(self, other: Self) {
        // SAFETY: both were decoded from arguments (rule 1 of the crate).
        unsafe { self.0.copy_from(other.0, mpi::F_STATUS_SIZE.get() as usize) }
    }

    /// Writes every field but the error.
    #[inline]
    pub(crate) fn set(self, status: Status) {
        self.set_with_error(status, None);
    }

    #[inline(always)]
    fn set_with_error(self, status: Status, error: Option<i32>) {
        let source = status.source.to_integer() as i32;
        let tag = status.tag.map_or_else(|| mpi::ANY_TAG.get(), |tag| tag.0 as i32);
        self.fields(|public, private| {
            (public.source, public.tag) = (source, tag);
            *private = [status.bytes as u32, (status.bytes >> 32 << 1) as u32 | u32::from(status.cancelled)];
            error.inspect(|&error| public.error = error);
        });
    }
}

impl Decode<*mut RawStatus> for StatusVariable {
    unsafe fn decode(raw: *mut RawStatus, name: Name) -> Result<Self> {
        ensure!(!mpi::STATUS_IGNORE.is_at(raw), Arg, "{name} may not be MPI_STATUS_IGNORE");
        Ok(Self(name.non_null(raw)?))
    }
}

/// A status to write, or the first of an array, unless the program ignores it.
#[derive(Clone, Copy)]
pub(crate) struct StatusOutput(*mut RawStatus);

impl StatusOutput {
    /// The status, unless its address is null and that is not how this ABI ignores one.
    ///
    /// # Safety
    /// As for [`Decode::decode`].
    #[inline(always)]
    pub(crate) unsafe fn new(raw: *mut RawStatus) -> Option<Self> {
        (!raw.is_null() || !Abi::Mpich.is_ours()).then_some(Self(raw))
    }

    #[inline]
    fn variable(self) -> Option<StatusVariable> {
        // It is 1 in MPICH's ABI, and 0 in the others.
        (self.0.addr() > 1).then_some(StatusVariable(self.0))
    }

    #[inline]
    pub(crate) fn set(self, status: Status) {
        if let Some(variable) = self.variable() {
            variable.set(status);
        }
    }

    /// Writes every field.
    #[inline(always)]
    pub(crate) fn set_success(self, status: Status) {
        if let Some(variable) = self.variable() {
            variable.set_with_error(status, Some(0));
        }
    }

    pub(crate) fn set_error(self, code: i32) {
        if let Some(variable) = self.variable() {
            variable.public(|fields| fields.error = code);
        }
    }

    /// Writes the standard's empty status.
    pub(crate) fn set_empty(self) {
        self.set_success(Status::EMPTY);
    }

    /// An element of the array that this starts.
    #[inline]
    pub(crate) fn at(self, index: usize) -> Self {
        self.variable().map_or(self, |first| Self(first.0.wrapping_add(index * mpi::F_STATUS_SIZE.get() as usize)))
    }
}

impl Decode<*mut RawStatus> for StatusOutput {
    #[inline]
    unsafe fn decode(raw: *mut RawStatus, name: Name) -> Result<Self> {
        Ok(Self(if raw.is_null() && !Abi::Mpich.is_ours() { raw } else { name.non_null(raw)? }))
    }
}

impl<N: Length> Decode<Array<RawStatus, N>> for StatusOutput {
    #[inline]
    unsafe fn decode(Array(first, length): Array<RawStatus, N>, name: Name) -> Result<Self> {
        // SAFETY: the array is the program's argument (rule 1 of the crate).
        if length.get() == 0 { Ok(Self(first)) } else { unsafe { Self::decode(first, name) } }
    }
}
