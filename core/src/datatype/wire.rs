//! Datatypes as bytes, for a peer that must lay out data on our behalf.
//!
//! The encoding lists constructors as little-endian 64-bit words, each after those that it uses, so a type shared by
//! many others appears once. The receiver constructs them again, which checks them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Contents, Datatype, Derived, Distributed, Distribution, Order, Predefined, Repr};
use crate::{Result, error};

impl Datatype {
    /// A description from which [`Datatype::from_bytes`] makes an equal type in another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::default();
        writer.define(self);
        writer.bytes
    }

    /// The committed type that [`Datatype::to_bytes`] described.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let malformed = || error!(Type, "the description of a datatype is malformed");
        let mut reader = Reader { bytes, defined: Vec::new() };
        while !reader.bytes.is_empty() {
            let datatype = Self::new(Contents::read(&mut reader).ok_or_else(malformed)?)?;
            reader.defined.push(datatype);
        }
        reader.defined.pop().inspect(Self::commit).ok_or_else(malformed)
    }
}

#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    /// The place of each derived type among the definitions.
    defined: FxHashMap<*const Derived, usize>,
}

impl Writer {
    fn define(&mut self, datatype: &Datatype) {
        let Repr::Derived(derived) = &datatype.0 else { return datatype.contents().write(self) };
        if !self.defined.contains_key(&Arc::as_ptr(derived)) {
            for old in derived.contents.types().iter().filter(|old| old.named().is_none()) {
                self.define(old);
            }
            derived.contents.write(self);
            self.defined.insert(Arc::as_ptr(derived), self.defined.len());
        }
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    defined: Vec<Datatype>,
}

trait Wire: Sized {
    fn write(&self, to: &mut Writer);
    fn read(from: &mut Reader) -> Option<Self>;
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Wire for $integer {
            fn write(&self, to: &mut Writer) {
                to.bytes.extend((*self as i64).to_le_bytes());
            }

            fn read(from: &mut Reader) -> Option<Self> {
                let word;
                (word, from.bytes) = from.bytes.split_first_chunk()?;
                Some(i64::from_le_bytes(*word) as Self)
            }
        }
    )+};
}
integers!(usize, isize, i32);

macro_rules! choices {
    ($($choice:ty = $all:expr;)+) => {$(
        impl Wire for $choice {
            fn write(&self, to: &mut Writer) {
                (*self as usize).write(to);
            }

            fn read(from: &mut Reader) -> Option<Self> {
                $all.get(usize::read(from)?).copied()
            }
        }
    )+};
}
choices! {
    bool = [false, true];
    Predefined = Predefined::ALL;
    Order = [Order::C, Order::Fortran];
    Distribution = [Distribution::Block, Distribution::Cyclic, Distribution::None];
}

impl<T: Wire> Wire for Option<T> {
    fn write(&self, to: &mut Writer) {
        self.is_some().write(to);
        self.iter().for_each(|item| item.write(to));
    }

    fn read(from: &mut Reader) -> Option<Self> {
        Some(if bool::read(from)? { Some(T::read(from)?) } else { None })
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn write(&self, to: &mut Writer) {
        self.len().write(to);
        self.iter().for_each(|item| item.write(to));
    }

    fn read(from: &mut Reader) -> Option<Self> {
        (0..usize::read(from)?).map(|_| T::read(from)).collect()
    }
}

/// A reference: predefined types come first in the numbering, then the definitions so far.
impl Wire for Datatype {
    fn write(&self, to: &mut Writer) {
        let number = match &self.0 {
            Repr::Predefined(named) => *named as usize,
            Repr::Derived(derived) => Predefined::ALL.len() + to.defined[&Arc::as_ptr(derived)],
        };
        number.write(to);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        let number = usize::read(from)?;
        match Predefined::ALL.get(number) {
            Some(&named) => Some(Self::predefined(named)),
            None => from.defined.get(number - Predefined::ALL.len()).cloned(),
        }
    }
}

impl Wire for Distributed {
    fn write(&self, to: &mut Writer) {
        self.size.write(to);
        self.distribution.write(to);
        self.block.write(to);
        self.processes.write(to);
    }

    fn read(from: &mut Reader) -> Option<Self> {
        let (size, distribution) = (Wire::read(from)?, Wire::read(from)?);
        Some(Self { size, distribution, block: Wire::read(from)?, processes: Wire::read(from)? })
    }
}

macro_rules! combiners {
    ($($number:literal $combiner:ident { $($field:ident),+ })+) => {
        impl Wire for Contents {
            fn write(&self, to: &mut Writer) {
                match self {
                    Self::Named(named) => {
                        0usize.write(to);
                        named.write(to);
                    }
                    $(Self::$combiner { $($field),+ } => {
                        usize::write(&$number, to);
                        $($field.write(to);)+
                    })+
                }
            }

            fn read(from: &mut Reader) -> Option<Self> {
                match usize::read(from)? {
                    0 => Some(Self::Named(Wire::read(from)?)),
                    $($number => Some(Self::$combiner { $($field: Wire::read(from)?),+ }),)+
                    _ => None,
                }
            }
        }
    };
}
combiners! {
    1 Dup { old }
    2 Contiguous { count, old }
    3 Vector { count, length, stride, old }
    4 Hvector { count, length, stride, old }
    5 Indexed { lengths, displacements, old }
    6 Hindexed { lengths, displacements, old }
    7 IndexedBlock { length, displacements, old }
    8 HindexedBlock { length, displacements, old }
    9 Struct { lengths, displacements, types }
    10 Subarray { sizes, subsizes, starts, order, old }
    11 Darray { size, rank, dimensions, order, old }
    12 Resized { lb, extent, old }
    13 F90Real { precision, range }
    14 F90Complex { precision, range }
    15 F90Integer { range }
    16 ValueIndex { value, index }
}
