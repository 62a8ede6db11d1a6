//! A request's hold on the memory that it sends from or receives into.
//!
//! The unsafe code here relies on the [rules of buffers](crate::buffer). A payload is made from a `Buffer<'static>`, or
//! from a span with the same contract, and the engine drops it when its request completes (rule 3).

use ferrule_transports::{Body, Span, copy, copy_uncached};

use crate::buffer::{Buffer, Pipeline, Scratch};

/// Memory as a stream of packed bytes.
pub(crate) enum Payload {
    /// One run, which keeps no reference to its datatype.
    Contiguous(Span),
    Typed(Box<Buffer<'static>>),
    /// GPU memory. What is received is all there once the payload has been dropped.
    Device(Box<Pipeline<'static>>),
    /// The library's own bytes, which are freed with the payload.
    Owned(Box<Scratch>),
}

impl From<&Buffer<'static>> for Payload {
    #[inline(always)]
    fn from(buffer: &Buffer<'static>) -> Self {
        Self::of(buffer, false)
    }
}

impl From<Scratch> for Payload {
    fn from(bytes: Scratch) -> Self {
        Self::Owned(Box::new(bytes))
    }
}

impl Payload {
    pub(crate) const EMPTY: Self = Self::Contiguous(Span::EMPTY);

    /// The memory of a buffer. For `--check` it `keeps_type` even if it is contiguous.
    #[inline(always)]
    pub(super) fn of(buffer: &Buffer<'static>, keeps_type: bool) -> Self {
        #[cold]
        fn boxed(buffer: &Buffer<'static>) -> Box<Buffer<'static>> {
            Box::new(buffer.clone())
        }
        #[cold]
        fn piped(buffer: &Buffer<'static>) -> Box<Pipeline<'static>> {
            Box::new(Pipeline::new(buffer.clone()))
        }
        match buffer.span() {
            Some(span) if !keeps_type => Self::Contiguous(span),
            _ if buffer.is_on_gpu() => Self::Device(piped(buffer)),
            _ => Self::Typed(boxed(buffer)),
        }
    }

    /// The buffer, unless only its bytes are kept.
    #[inline]
    pub(super) fn buffer(&self) -> Result<&Buffer<'_>, Span> {
        match self {
            Self::Contiguous(span) => Err(*span),
            Self::Typed(buffer) => Ok(buffer),
            Self::Device(pipeline) => Ok(pipeline.buffer()),
            Self::Owned(scratch) => Ok(scratch.buffer()),
        }
    }

    /// What stages the bytes, if they are in GPU memory.
    #[inline]
    pub(super) fn pipeline(&self) -> Option<&Pipeline<'static>> {
        if let Self::Device(pipeline) = self { Some(pipeline) } else { None }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffer().map_or_else(Span::len, Buffer::len)
    }

    /// The bytes, if a transport may read or write them in place until the request completes.
    #[inline]
    pub(super) fn span(&self) -> Option<Span> {
        match self {
            Self::Contiguous(span) => Some(*span),
            Self::Typed(_) | Self::Device(_) => None,
            // SAFETY: the request keeps the scratch until it completes (rule 3).
            Self::Owned(scratch) => unsafe { scratch.buffer().assume_static() }.span(),
        }
    }

    /// Stores bytes at an offset. What lies past the end is dropped, which is how a receive truncates.
    #[inline]
    pub(super) fn write(&self, offset: usize, from: &[u8]) {
        let from = &from[..from.len().min(self.len().saturating_sub(offset))];
        match self {
            _ if from.is_empty() => {}
            Self::Contiguous(span) => _ = store(span.part(offset, from.len()), from),
            Self::Typed(buffer) => buffer.unpack(offset, from),
            Self::Device(pipeline) => pipeline.unpack(offset, from),
            Self::Owned(scratch) => scratch.buffer().unpack(offset, from),
        }
    }

    /// [`Payload::write`], past the cache if all of it goes to one run.
    pub(super) fn write_uncached(&self, offset: usize, from: &[u8]) {
        let Some(span) = self.span().filter(|span| offset + from.len() <= span.len()) else {
            return self.write(offset, from);
        };
        // SAFETY: these bytes are inside the span, which is the receive's alone (rule 2).
        copy_uncached(from, unsafe { std::slice::from_raw_parts_mut(span.start().add(offset), from.len()) });
    }
}

/// Copies `data` to the start of a receive's `room`, unless it does not fit.
#[inline(always)]
pub(super) fn store(room: Span, data: &[u8]) -> bool {
    let fits = data.len() <= room.len();
    if fits {
        // SAFETY: the span is long enough, and is the receive's alone (rule 2).
        unsafe { copy(data.as_ptr(), room.start(), data.len()) };
    }
    fits
}

impl Body for &Payload {
    #[inline]
    fn len(self) -> usize {
        Payload::len(self)
    }

    #[inline]
    fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: a payload's span is not null, and nothing writes it while it is sent (rule 2).
        self.span().map(|span| unsafe { std::slice::from_raw_parts(span.start(), span.len()) })
    }

    #[inline]
    fn read(self, offset: usize, into: &mut [u8]) {
        match self {
            Payload::Contiguous(span) => span.read(offset, into),
            Payload::Typed(buffer) => buffer.pack(offset, into),
            Payload::Device(pipeline) => pipeline.pack(offset, into),
            Payload::Owned(scratch) => scratch.buffer().pack(offset, into),
        }
    }
}
