//! Headers on the wire, as little-endian words. The engine and the windows declare theirs with [`headers!`].

use ferrule_transports::MIN_SLOT;

/// The longest header, which every transport takes whole.
const LONGEST: usize = MIN_SLOT - 8;

/// An encoded header.
#[derive(Clone, Copy)]
pub(crate) struct Encoded {
    bytes: [u8; LONGEST],
    len: u8,
}

impl Encoded {
    pub(crate) const EMPTY: Self = Self { bytes: [0; LONGEST], len: 0 };

    #[inline(always)]
    pub(crate) fn of(header: impl Field) -> Self {
        let mut encoded = Self::EMPTY;
        header.write(&mut encoded);
        encoded
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.len.into()..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }
}

/// A header, or a part of one.
pub(crate) trait Field: Sized {
    fn write(self, to: &mut Encoded);

    /// Takes a value off the front of a frame, unless the frame is cut short or makes no sense.
    fn read(from: &mut &[u8]) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($integer:ty),+) => {$(
        impl Field for $integer {
            #[inline(always)]
            fn write(self, to: &mut Encoded) {
                to.put(&self.to_le_bytes());
            }

            #[inline(always)]
            fn read(from: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = from.split_first_chunk()?;
                *from = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )+};
}

integer_fields!(u32, u64, usize);

impl<T: Field> Field for Option<T> {
    #[inline(always)]
    fn write(self, to: &mut Encoded) {
        self.is_some().write(to);
        if let Some(value) = self {
            value.write(to);
        }
    }

    #[inline(always)]
    fn read(from: &mut &[u8]) -> Option<Self> {
        if bool::read(from)? { T::read(from).map(Some) } else { Some(None) }
    }
}

/// Declares types that travel as a few other fields: how to take one apart, and how to put it together again.
macro_rules! fields {
    ($($type:ty: |$value:ident| ($($part:expr),+) => |$($name:ident),+| $rebuild:expr;)+) => {$(
        impl $crate::codec::Field for $type {
            #[inline(always)]
            fn write(self, to: &mut $crate::codec::Encoded) {
                let $value = self;
                $($crate::codec::Field::write($part, to);)+
            }

            #[inline(always)]
            fn read(from: &mut &[u8]) -> Option<Self> {
                $(let $name = $crate::codec::Field::read(from)?;)+
                Some($rebuild)
            }
        }
    )+};
}
pub(crate) use fields;

/// Declares an enum whose variants travel as their number and then their fields.
macro_rules! headers {
    (
        $(#[$enum_doc:meta])+ $enum:ident:
        $($(#[$doc:meta])+ $number:literal $name:ident { $($field:ident: $type:ty),* })+
    ) => {
        $(#[$enum_doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $enum {
            $($(#[$doc])+ $name { $($field: $type),* },)+
        }

        impl $crate::codec::Field for $enum {
            #[inline(always)]
            fn write(self, to: &mut $crate::codec::Encoded) {
                match self {
                    $(Self::$name { $($field),* } => {
                        <u32 as $crate::codec::Field>::write($number, to);
                        $($crate::codec::Field::write($field, to);)*
                    })+
                }
            }

            #[inline(always)]
            fn read(from: &mut &[u8]) -> Option<Self> {
                Some(match <u32 as $crate::codec::Field>::read(from)? {
                    $($number => Self::$name { $($field: $crate::codec::Field::read(from)?),* },)+
                    _ => return None,
                })
            }
        }
    };
}
pub(crate) use headers;

fields! {
    bool: |flag| (u32::from(flag)) => |word| u32::ne(&word, &0);
}

/// For `cargo fuzz`: a header that is accepted comes back from its own encoding.
#[cfg(fuzzing)]
pub(crate) fn fuzz<H: Field + Copy + PartialEq + std::fmt::Debug>(mut frame: &[u8]) {
    if let Some(header) = H::read(&mut frame) {
        assert_eq!(H::read(&mut Encoded::of(header).as_bytes()), Some(header));
    }
}
