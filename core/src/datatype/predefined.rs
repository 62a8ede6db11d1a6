//! The predefined datatypes, and how this machine represents them.

/// How a scalar is represented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    Signed,
    Unsigned,
    /// IEEE 754 binary floating point.
    Float,
    /// The upper half of a 32-bit one.
    Brain,
    /// C's `long double`, which differs between processors.
    Extended,
}

/// The standard's groups of types, which decide the reductions that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Integer,
    Real,
    Complex,
    Logical,
    Byte,
    /// Nothing can be computed with it.
    Opaque,
}

/// A predefined type that is not a pair.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scalar {
    pub(crate) family: Family,
    pub(crate) number: Number,
    pub(crate) size: usize,
    /// Its size in `external32`.
    pub(crate) external: usize,
}

impl Scalar {
    /// How many numbers it holds.
    pub(crate) const fn components(self) -> usize {
        if matches!(self.family, Family::Complex) { 2 } else { 1 }
    }
}

pub(crate) enum Form {
    Scalar(Scalar),
    /// A value and its index, laid out as a C struct.
    Pair(Predefined, Predefined),
}

/// Plain `char` is signed on some processors and unsigned on others.
const CHAR: Number = if std::ffi::c_char::MIN == 0 { Number::Unsigned } else { Number::Signed };

macro_rules! predefined {
    (
        scalars { $($scalar:ident $name:literal $family:ident $number:ident $size:literal $external:literal,)+ }
        pairs { $($pair:ident $pair_name:literal $value:ident $index:ident,)+ }
    ) => {
        /// The datatypes that have a name in the standard.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        // As wide as the pointer that it alternates with, so that the two stay in registers.
        #[repr(usize)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`")] $scalar,)+
            $(#[doc = concat!("`", $pair_name, "`")] $pair,)+
        }

        impl Predefined {
            /// Every one, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$scalar,)+ $(Self::$pair,)+];

            /// The standard's name, such as `MPI_INT`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$scalar => $name,)+
                    $(Self::$pair => $pair_name,)+
                }
            }

            pub(crate) const fn form(self) -> Form {
                use Number::*;
                match self {
                    $(Self::$scalar => Form::Scalar(Scalar {
                        family: Family::$family, number: $number, size: $size, external: $external,
                    }),)+
                    $(Self::$pair => Form::Pair(Self::$value, Self::$index),)+
                }
            }
        }
    };
}

predefined! {
    scalars {
        Byte                 "MPI_BYTE"                    Byte    Unsigned  1  1,
        Packed               "MPI_PACKED"                  Opaque  Unsigned  1  1,
        Lb                   "MPI_LB"                      Opaque  Unsigned  0  0,
        Ub                   "MPI_UB"                      Opaque  Unsigned  0  0,
        Char                 "MPI_CHAR"                    Integer CHAR      1  1,
        SignedChar           "MPI_SIGNED_CHAR"             Integer Signed    1  1,
        UnsignedChar         "MPI_UNSIGNED_CHAR"           Integer Unsigned  1  1,
        Wchar                "MPI_WCHAR"                   Integer Unsigned  4  2,
        Short                "MPI_SHORT"                   Integer Signed    2  2,
        UnsignedShort        "MPI_UNSIGNED_SHORT"          Integer Unsigned  2  2,
        Int                  "MPI_INT"                     Integer Signed    4  4,
        Unsigned             "MPI_UNSIGNED"                Integer Unsigned  4  4,
        Long                 "MPI_LONG"                    Integer Signed    8  4,
        UnsignedLong         "MPI_UNSIGNED_LONG"           Integer Unsigned  8  4,
        LongLongInt          "MPI_LONG_LONG_INT"           Integer Signed    8  8,
        UnsignedLongLong     "MPI_UNSIGNED_LONG_LONG"      Integer Unsigned  8  8,
        Int8T                "MPI_INT8_T"                  Integer Signed    1  1,
        Int16T               "MPI_INT16_T"                 Integer Signed    2  2,
        Int32T               "MPI_INT32_T"                 Integer Signed    4  4,
        Int64T               "MPI_INT64_T"                 Integer Signed    8  8,
        Uint8T               "MPI_UINT8_T"                 Integer Unsigned  1  1,
        Uint16T              "MPI_UINT16_T"                Integer Unsigned  2  2,
        Uint32T              "MPI_UINT32_T"                Integer Unsigned  4  4,
        Uint64T              "MPI_UINT64_T"                Integer Unsigned  8  8,
        Aint                 "MPI_AINT"                    Integer Signed    8  8,
        Offset               "MPI_OFFSET"                  Integer Signed    8  8,
        Count                "MPI_COUNT"                   Integer Signed    8  8,
        Float                "MPI_FLOAT"                   Real    Float     4  4,
        Double               "MPI_DOUBLE"                  Real    Float     8  8,
        LongDouble           "MPI_LONG_DOUBLE"             Real    Extended 16 16,
        CBool                "MPI_C_BOOL"                  Logical Unsigned  1  1,
        CFloatComplex        "MPI_C_COMPLEX"               Complex Float     8  8,
        CDoubleComplex       "MPI_C_DOUBLE_COMPLEX"        Complex Float    16 16,
        CLongDoubleComplex   "MPI_C_LONG_DOUBLE_COMPLEX"   Complex Extended 32 32,
        CxxBool              "MPI_CXX_BOOL"                Logical Unsigned  1  1,
        CxxFloatComplex      "MPI_CXX_FLOAT_COMPLEX"       Complex Float     8  8,
        CxxDoubleComplex     "MPI_CXX_DOUBLE_COMPLEX"      Complex Float    16 16,
        CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex Extended 32 32,
        Character            "MPI_CHARACTER"               Integer CHAR      1  1,
        Logical              "MPI_LOGICAL"                 Logical Unsigned  4  4,
        Integer              "MPI_INTEGER"                 Integer Signed    4  4,
        Real                 "MPI_REAL"                    Real    Float     4  4,
        DoublePrecision      "MPI_DOUBLE_PRECISION"        Real    Float     8  8,
        Complex              "MPI_COMPLEX"                 Complex Float     8  8,
        DoubleComplex        "MPI_DOUBLE_COMPLEX"          Complex Float    16 16,
        Logical1             "MPI_LOGICAL1"                Logical Unsigned  1  1,
        Logical2             "MPI_LOGICAL2"                Logical Unsigned  2  2,
        Logical4             "MPI_LOGICAL4"                Logical Unsigned  4  4,
        Logical8             "MPI_LOGICAL8"                Logical Unsigned  8  8,
        Logical16            "MPI_LOGICAL16"               Logical Unsigned 16 16,
        Integer1             "MPI_INTEGER1"                Integer Signed    1  1,
        Integer2             "MPI_INTEGER2"                Integer Signed    2  2,
        Integer4             "MPI_INTEGER4"                Integer Signed    4  4,
        Integer8             "MPI_INTEGER8"                Integer Signed    8  8,
        Integer16            "MPI_INTEGER16"               Integer Signed   16 16,
        Real2                "MPI_REAL2"                   Real    Float     2  2,
        Real4                "MPI_REAL4"                   Real    Float     4  4,
        Real8                "MPI_REAL8"                   Real    Float     8  8,
        Real16               "MPI_REAL16"                  Real    Float    16 16,
        Complex4             "MPI_COMPLEX4"                Complex Float     4  4,
        Complex8             "MPI_COMPLEX8"                Complex Float     8  8,
        Complex16            "MPI_COMPLEX16"               Complex Float    16 16,
        Complex32            "MPI_COMPLEX32"               Complex Float    32 32,
        CFloat16             "MPIX_C_FLOAT16"              Real    Float     2  2,
        Bfloat16             "MPIX_BFLOAT16"               Real    Brain     2  2,
        Uint128T             "MPIX_UINT128_T"              Integer Unsigned 16 16,
    }
    pairs {
        FloatInt           "MPI_FLOAT_INT"         Float           Int,
        DoubleInt          "MPI_DOUBLE_INT"        Double          Int,
        LongInt            "MPI_LONG_INT"          Long            Int,
        TwoInt             "MPI_2INT"              Int             Int,
        ShortInt           "MPI_SHORT_INT"         Short           Int,
        LongDoubleInt      "MPI_LONG_DOUBLE_INT"   LongDouble      Int,
        TwoReal            "MPI_2REAL"             Real            Real,
        TwoDoublePrecision "MPI_2DOUBLE_PRECISION" DoublePrecision DoublePrecision,
        TwoInteger         "MPI_2INTEGER"          Integer         Integer,
    }
}

/// The argument of `MPI_Type_match_size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    /// `MPI_TYPECLASS_INTEGER`
    Integer,
    /// `MPI_TYPECLASS_REAL`
    Real,
    /// `MPI_TYPECLASS_COMPLEX`
    Complex,
    /// `MPIX_TYPECLASS_LOGICAL`
    Logical,
}

impl Predefined {
    /// Its representation, unless it is a pair.
    pub(crate) const fn scalar(self) -> Option<Scalar> {
        match self.form() {
            Form::Scalar(scalar) => Some(scalar),
            Form::Pair(..) => None,
        }
    }

    /// The named pair of this value and this index, if there is one.
    pub fn pair(value: Self, index: Self) -> Option<Self> {
        Self::ALL.iter().copied().find(|pair| matches!(pair.form(), Form::Pair(v, i) if (v, i) == (value, index)))
    }

    /// Fortran's type of this class that has `size` bytes.
    pub fn match_size(class: TypeClass, size: usize) -> crate::Result<Self> {
        let sized: &[Self] = match class {
            TypeClass::Integer => &[Self::Integer1, Self::Integer2, Self::Integer4, Self::Integer8, Self::Integer16],
            TypeClass::Real => &[Self::Real2, Self::Real4, Self::Real8, Self::Real16],
            TypeClass::Complex => &[Self::Complex4, Self::Complex8, Self::Complex16, Self::Complex32],
            TypeClass::Logical => &[Self::Logical1, Self::Logical2, Self::Logical4, Self::Logical8, Self::Logical16],
        };
        let found = sized.iter().copied().find(|named| named.scalar().is_some_and(|scalar| scalar.size == size));
        found.ok_or_else(|| crate::error!(Arg, "no type of class {class:?} has {size} bytes"))
    }

    /// The real and the complex type of gfortran's `selected_real_kind(precision, range)`.
    pub(super) fn selected_real(precision: Option<i32>, range: Option<i32>) -> crate::Result<(Self, Self)> {
        crate::ensure!(precision.is_some() || range.is_some(), Arg, "the precision and the range are both undefined");
        match (precision.unwrap_or(0), range.unwrap_or(0)) {
            (..=6, ..=37) => Ok((Self::Real4, Self::Complex8)),
            (..=15, ..=307) => Ok((Self::Real8, Self::Complex16)),
            (..=18, ..=4931) if cfg!(target_arch = "x86_64") => Ok((Self::LongDouble, Self::CLongDoubleComplex)),
            (..=33, ..=4931) => Ok((Self::Real16, Self::Complex32)),
            (p, r) => Err(crate::error!(Arg, "no real type has {p} digits and range {r}; the most is 33 and 4931")),
        }
    }

    /// The type of `selected_int_kind(range)`.
    pub(super) fn selected_integer(range: i32) -> crate::Result<Self> {
        match range {
            ..=2 => Ok(Self::Integer1),
            3..=4 => Ok(Self::Integer2),
            5..=9 => Ok(Self::Integer4),
            10..=18 => Ok(Self::Integer8),
            19..=38 => Ok(Self::Integer16),
            _ => Err(crate::error!(Arg, "no integer type has {range} digits; the most is 38")),
        }
    }
}
