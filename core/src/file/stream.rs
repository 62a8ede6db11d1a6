//! The program's data as the stream of bytes that the file has, converted a piece at a time.

use super::Representation;
use crate::buffer::{Mirror, Pipeline};
use crate::{Buffer, Contents, Datatype, Result, error};

/// The most bytes of the file that one conversion takes.
const PIECE: usize = 1 << 20;

/// A stretch of a type signature.
struct Piece {
    count: usize,
    datatype: Datatype,
    /// Its bytes in the file.
    len: usize,
}

/// The rest of a type signature, as copies of types. The last comes first.
struct Signature(Vec<(usize, Datatype)>);

impl Signature {
    /// Takes as many copies of the next type as fit the `room`, opening a type that is too long. A predefined one is
    /// taken even if it does not fit.
    fn take(&mut self, room: usize, representation: &Representation) -> Result<Option<Piece>> {
        while let Some((copies, datatype)) = self.0.pop() {
            if copies == 0 || datatype.size() == 0 {
                continue;
            }
            let each = representation.size_in_file(&datatype)?;
            let count = room.checked_div(each).unwrap_or(copies).clamp(1, copies);
            self.0.push((copies - count, datatype.clone()));
            match datatype.contents() {
                contents if each <= room || contents.types().is_empty() => {
                    return Ok(Some(Piece { count, len: count * each, datatype }));
                }
                Contents::Struct { lengths, types, .. } => {
                    self.0.extend(lengths.iter().copied().zip(types.iter().cloned()).rev());
                }
                other => self.0.extend(other.types().iter().map(|old| (datatype.size() / old.size(), old.clone()))),
            }
        }
        Ok(None)
    }
}

/// It is used from start to end, in one direction.
pub(super) struct Stream<'a> {
    data: Pipeline<'a>,
    /// What the program's own conversion works on, and whether that has stored anything in it.
    mirror: Option<Mirror<'a>>,
    has_converted: bool,
    representation: Representation,
    len: usize,
    /// The packed bytes of the data, and the predefined values, that have been dealt with.
    bytes_done: usize,
    items_done: usize,
    unconverted: Signature,
    /// One piece in the file's form, and how much of it has been taken or given.
    stage: Vec<u8>,
    used: usize,
    /// The piece that a read is filling the stage with.
    arriving: Option<Piece>,
}

impl<'a> Stream<'a> {
    pub(super) fn new(data: &Buffer<'a>, representation: &Representation) -> Result<Self> {
        let all = (!representation.is_native()).then(|| (data.count(), data.datatype().clone()));
        let is_users = matches!(representation, Representation::User(_));
        Ok(Self {
            data: Pipeline::new(data.clone()),
            mirror: is_users.then(|| Mirror::loaded(data)).transpose()?,
            has_converted: false,
            representation: representation.clone(),
            len: representation.size_in_file(data.datatype())?.saturating_mul(data.count()),
            bytes_done: 0,
            items_done: 0,
            unconverted: Signature(all.into_iter().collect()),
            stage: Vec::new(),
            used: 0,
            arriving: None,
        })
    }

    /// Its bytes in the file.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The rest of the stream, if the program's memory has it just as the file does. [`Stream::skip`] moves on in it.
    pub(super) fn in_place(&self) -> Option<Buffer<'a>> {
        let bytes = self.data.buffer().bytes().filter(|bytes| !bytes.is_on_gpu() && self.representation.is_native())?;
        Some(bytes.elements(self.bytes_done..bytes.len()))
    }

    pub(super) fn skip(&mut self, len: usize) {
        self.bytes_done += len;
    }

    /// Fills `into` with the next bytes to write.
    pub(super) fn take(&mut self, mut into: &mut [u8]) -> Result<()> {
        if self.representation.is_native() {
            self.data.pack(self.bytes_done, into);
            self.skip(into.len());
            return Ok(());
        }
        while !into.is_empty() {
            if self.used == self.stage.len() {
                let piece = self.next_piece()?;
                self.convert(true, &piece, 0)?;
            }
            let len = into.len().min(self.stage.len() - self.used);
            into[..len].copy_from_slice(&self.stage[self.used..][..len]);
            (self.used, into) = (self.used + len, &mut into[len..]);
        }
        Ok(())
    }

    /// Stores the next bytes that were read.
    pub(super) fn give(&mut self, mut from: &[u8]) -> Result<()> {
        if self.representation.is_native() {
            self.data.unpack(self.bytes_done, from);
            self.skip(from.len());
            return Ok(());
        }
        while !from.is_empty() {
            if self.arriving.is_none() {
                self.arriving = Some(self.next_piece()?);
            }
            let len = from.len().min(self.stage.len() - self.used);
            self.stage[self.used..][..len].copy_from_slice(&from[..len]);
            (self.used, from) = (self.used + len, &from[len..]);
            if let Some(piece) = self.arriving.take_if(|piece| piece.len == self.used) {
                self.convert(false, &piece, 0)?;
            }
        }
        Ok(())
    }

    /// Gives the bytes of the program's data that were moved. Where the file ended early, those are its whole values.
    pub(super) fn finish(mut self) -> Result<usize> {
        if let Some(Piece { count, datatype, .. }) = self.arriving.take() {
            let (mut rest, mut at) = (Signature(vec![(count, datatype)]), 0);
            while let Some(piece) =
                rest.take(self.used - at, &self.representation)?.filter(|it| at + it.len <= self.used)
            {
                self.convert(false, &piece, at)?;
                at += piece.len;
            }
        }
        self.mirror.iter().filter(|_| self.has_converted).for_each(Mirror::store);
        Ok(self.bytes_done)
    }

    /// Makes the stage ready for another piece.
    fn next_piece(&mut self) -> Result<Piece> {
        let piece = self.unconverted.take(PIECE, &self.representation)?;
        let piece = piece.ok_or_else(|| error!(Conversion, "the extents of the data representation changed"))?;
        self.stage.resize(piece.len, 0);
        self.used = 0;
        Ok(piece)
    }

    /// Converts the next piece of the data to or from its place in the stage.
    fn convert(&mut self, writing: bool, Piece { count, datatype, len }: &Piece, at: usize) -> Result<()> {
        let (file, bytes) = (&mut self.stage[at..at + len], count * datatype.size());
        let data = self.mirror.as_ref().map_or(self.data.buffer(), Mirror::buffer);
        match &self.representation {
            Representation::User(conversion) => {
                let items = self.items_done..self.items_done + datatype.elements_in(bytes).unwrap_or(0);
                (self.items_done, self.has_converted) = (items.end, !writing);
                if !conversion.convert(writing, data, items, file)? {
                    let same = &mut file[..bytes.min(*len)];
                    if writing { data.pack(self.bytes_done, same) } else { data.unpack(self.bytes_done, same) }
                }
            }
            _ if writing => _ = data.pack_external32_part(self.bytes_done, *count, datatype, file)?,
            _ => _ = data.unpack_external32_part(self.bytes_done, *count, datatype, file)?,
        }
        self.skip(bytes);
        Ok(())
    }
}
