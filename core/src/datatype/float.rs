//! The floating-point formats that stable Rust lacks: half and quadruple precision, bfloat16, and C's `long double`.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use rustc_apfloat::{Float, FloatConvert, ieee};

#[cfg(target_arch = "x86_64")]
type Extended = ieee::X87DoubleExtended;
#[cfg(target_arch = "powerpc64")]
type Extended = rustc_apfloat::ppc::DoubleDouble;
#[cfg(not(any(target_arch = "x86_64", target_arch = "powerpc64")))]
type Extended = ieee::Quad;

macro_rules! formats {
    ($($name:ident($bits:ty) = $soft:ty;)+) => {$(
        #[derive(Clone, Copy, Debug)]
        #[repr(transparent)]
        pub(crate) struct $name(pub(crate) $bits);

        impl $name {
            fn soft(self) -> $soft {
                // Bits past the format's own are padding.
                <$soft>::from_bits(u128::from(self.0) & u128::MAX >> (128 - <$soft>::BITS))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.soft() == other.soft()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.soft().partial_cmp(&other.soft())
            }
        }
    )+};
}
formats! {
    Half(u16) = ieee::Half;
    Bfloat(u16) = ieee::BFloat;
    Quad(u128) = ieee::Quad;
    LongDouble(u128) = Extended;
}

macro_rules! in_software {
    ($($name:ident),+) => {$(
        in_software!($name: Add add, Sub sub, Mul mul);
    )+};
    ($name:ident: $($operator:ident $method:ident),+) => {$(
        impl $operator for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.soft().$method(other.soft()).value.to_bits() as _)
            }
        }
    )+};
}
in_software!(Half, Bfloat, Quad);
#[cfg(not(target_arch = "x86_64"))]
in_software!(LongDouble);

#[cfg(target_arch = "x86_64")]
macro_rules! on_x87 {
    ($($operator:ident $method:ident $instruction:literal),+) => {$(
        impl $operator for LongDouble {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                let mut result = Self(0);
                // SAFETY: it touches ten bytes of each of three locals, and leaves the x87 stack empty.
                unsafe {
                    std::arch::asm!(
                        "fld tbyte ptr [{right}]", "fld tbyte ptr [{left}]", concat!($instruction, " st, st(1)"),
                        "fstp tbyte ptr [{out}]", "fstp st(0)",
                        left = in(reg) &self, right = in(reg) &other, out = in(reg) &mut result,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                }
                result
            }
        }
    )+};
}
#[cfg(target_arch = "x86_64")]
on_x87!(Add add "fadd", Sub sub "fsub", Mul mul "fmul");

#[cfg(not(target_arch = "powerpc64"))]
impl LongDouble {
    /// The bits of the same number in quadruple precision.
    pub(crate) fn to_quad(self) -> u128 {
        convert::<_, ieee::Quad>(self.soft()).to_bits()
    }

    /// The nearest to the number with these bits in quadruple precision.
    pub(crate) fn from_quad(bits: u128) -> Self {
        Self(convert::<_, Extended>(ieee::Quad::from_bits(bits)).to_bits())
    }
}

/// Here a `long double` is the sum of two doubles.
#[cfg(target_arch = "powerpc64")]
impl LongDouble {
    pub(crate) fn to_quad(self) -> u128 {
        let part = |bits: u128| convert::<_, ieee::Quad>(ieee::Double::from_bits(bits as u64 as u128));
        (part(self.0) + part(self.0 >> 64)).value.to_bits()
    }

    pub(crate) fn from_quad(bits: u128) -> Self {
        let whole = ieee::Quad::from_bits(bits);
        let high: ieee::Double = convert(whole);
        let low: ieee::Double = convert((whole - convert(high)).value);
        Self(high.to_bits() | if high.is_finite() { low.to_bits() << 64 } else { 0 })
    }
}

fn convert<From: FloatConvert<To>, To: Float>(number: From) -> To {
    number.convert(&mut false).value
}
