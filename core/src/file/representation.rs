//! Data representations: how values are laid out in a file.

use std::sync::Arc;

use crate::{Buffer, Contents, Datatype, Result, Scratch, Span};

/// The program's own representation. Its methods are called with no lock held.
pub trait Conversion: Send + Sync {
    /// The bytes that a predefined type takes in the file.
    fn extent(&self, predefined: &Datatype) -> Result<usize>;
    /// Converts the first `items` predefined values of `data` to the `file`'s form, or from it if not `writing`.
    /// False if the two forms are the same, so that a plain copy will do.
    fn convert(&self, writing: bool, data: &Buffer, items: usize, file: Span) -> Result<bool>;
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
    /// The layout that `datatype` has in a file, made of bytes. Displacements in elements scale, and those in bytes do not.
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
}

/// The program's data as the stream of bytes that the file has.
pub(super) struct Stream {
    data: Buffer,
    representation: Representation,
    /// The stream, unless that is the data itself.
    converted: Option<Scratch>,
}

fn bytes_of(scratch: &Scratch) -> Span {
    scratch.buffer().contiguous().expect("bytes are contiguous")
}

impl Stream {
    /// Converts the data now if it is for `writing`.
    pub(super) fn new(data: &Buffer, representation: &Representation, writing: bool) -> Result<Self> {
        let converted = match representation {
            Representation::Native => None,
            _ => Some(Scratch::new(
                representation.in_file(data.datatype())?.size().saturating_mul(data.count()),
                &Datatype::BYTE,
            )?),
        };
        let stream = Self { data: data.clone(), representation: representation.clone(), converted };
        if writing {
            stream.convert(true, stream.bytes().len())?;
        }
        Ok(stream)
    }

    pub(super) fn bytes(&self) -> &Buffer {
        self.converted.as_ref().map_or(&self.data, Scratch::buffer)
    }

    /// Ends an access that moved `len` bytes of the stream, and gives the bytes of the data that those are.
    pub(super) fn finish(&self, writing: bool, len: usize) -> Result<usize> {
        if writing { Ok(self.data.len()) } else { self.convert(false, len) }
    }

    /// Converts the first `len` bytes of the stream, and gives the bytes of the data that those are.
    fn convert(&self, writing: bool, len: usize) -> Result<usize> {
        let Some(span) = self.converted.as_ref().map(bytes_of).filter(|_| len > 0) else { return Ok(len) };
        let datatype = self.data.datatype();
        // SAFETY: the scratch memory is the stream's alone. What a short read left out is zeroed before it is lent.
        let file = unsafe {
            span.start().add(len).write_bytes(0, span.len() - len);
            std::slice::from_raw_parts_mut(span.start(), span.len())
        };
        if let Representation::User(conversion) = &self.representation {
            let whole = self.data.elements(0, len / (span.len() / self.data.count()));
            if !conversion.convert(writing, &whole, datatype.elements_in(whole.len()).unwrap_or(0), span)? {
                let (from, to) = if writing { (&whole, self.bytes()) } else { (self.bytes(), &whole) };
                from.copy_to(to);
            }
            return Ok(whole.len());
        }
        let native = datatype.native_size(len);
        if writing {
            self.data.pack_external32(file)?;
        } else if native == self.data.len() {
            self.data.unpack_external32(file)?;
        } else {
            // The file ended early, and the rest of the program's buffer must stay as it is.
            let (all, read) = (Scratch::like(&self.data)?, Scratch::new(native, &Datatype::BYTE)?);
            all.buffer().unpack_external32(file)?;
            all.buffer().copy_to(read.buffer());
            read.buffer().copy_to(&self.data);
        }
        Ok(native)
    }
}
