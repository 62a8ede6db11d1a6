//! The predefined operations against plain Rust arithmetic.

use std::fmt::Debug;

use ferrule_core::Builtin::{self, *};
use ferrule_core::Predefined::{self, *};
use ferrule_core::{Class, Contents, Datatype, Op};

use crate::{buffer, committed, named};

fn applied<T: Clone>(op: Builtin, datatype: &Datatype, count: usize, left: &[T], right: &[T]) -> Vec<T> {
    let (mut left, mut right, op) = (left.to_vec(), right.to_vec(), Op::predefined(op));
    op.check(datatype).unwrap();
    op.apply(&buffer(&mut left, 0, count, datatype), &buffer(&mut right, 0, count, datatype));
    right
}

/// Tries lengths on both sides of the vector loop, misaligned, with the result in each possible place.
fn check<T: Copy + PartialEq + Debug>(op: Builtin, name: Predefined, value: fn(i32) -> T, expected: fn(T, T) -> T) {
    let kernel = Op::predefined(op).kernel(&named(name)).unwrap();
    for (count, place) in [1, 3, 16, 131, 300].into_iter().flat_map(|count| [0, 1, 2].map(|place| (count, place))) {
        let operand = |which: usize, i: usize| value((i * (7 + 4 * which) % 23) as i32 - 9);
        let mut memory = vec![0u8; 1 + 3 * count * size_of::<T>()];
        let start = memory[1..].as_mut_ptr().cast::<T>();
        // SAFETY: the three arrays are inside `memory`.
        unsafe {
            (0..2 * count).for_each(|i| start.add(i).write_unaligned(operand(i / count, i % count)));
            kernel.run(start.cast(), start.add(count).cast(), start.add(place * count).cast(), count);
            for i in 0..count {
                let result = start.add(place * count + i).read_unaligned();
                assert_eq!(result, expected(operand(0, i), operand(1, i)), "{op:?} on {name:?} at {i} of {count}");
            }
        }
    }
}

#[test]
fn integers() {
    macro_rules! each {
        ($($name:ident $type:ty),+) => {$(
            let value = |small: i32| (small as $type).wrapping_mul(<$type>::MAX / 10);
            check(Sum, $name, value, <$type>::wrapping_add);
            check(Prod, $name, value, <$type>::wrapping_mul);
            check(Max, $name, value, Ord::max);
            check(Min, $name, value, Ord::min);
            check(Land, $name, value, |a, b| (a != 0 && b != 0).into());
            check(Lor, $name, value, |a, b| (a != 0 || b != 0).into());
            check(Lxor, $name, value, |a, b| ((a != 0) != (b != 0)).into());
            check(Band, $name, value, |a, b| a & b);
            check(Bor, $name, value, |a, b| a | b);
            check(Bxor, $name, value, |a, b| a ^ b);
            check(Replace, $name, value, |a, _| a);
            check(NoOp, $name, value, |_, b| b);
        )+};
    }
    each!(SignedChar i8, Uint8T u8, Short i16, Uint16T u16, Int i32, Unsigned u32, Long i64, Uint64T u64, Integer16 i128);
}

#[test]
fn reals_and_complex_numbers() {
    check(Sum, Float, |small| small as f32 / 3.0, |a, b| a + b);
    check(Prod, Double, |small| f64::from(small) / 3.0, |a, b| a * b);
    check(Max, Real, |small| small as f32, f32::max);
    check(Min, Real8, f64::from, f64::min);
    check(Sum, Complex, |small| [small as f32, 0.5], |a, b| [a[0] + b[0], 1.0]);
    assert_eq!(applied(Prod, &named(CDoubleComplex), 1, &[1.0, 2.0], &[3.0, 4.0]), [-5.0, 10.0]);
}

#[test]
fn formats_that_rust_lacks() {
    // 1.5 and -2, then their sum -0.5 and their product -3.
    let half = [0x3e00u16, 0xc000, 0xb800, 0xc200];
    let quad = [0x3fff_8000u128, 0xc000_0000, 0xbffe_0000, 0xc000_8000].map(|high| high << 96);
    let long = quad.map(|number| {
        let mut native = [0u128];
        buffer(&mut native, 0, 1, &named(LongDouble)).unpack_external32(&number.to_be_bytes()).unwrap();
        native[0]
    });
    if cfg!(target_arch = "x86_64") {
        assert_eq!(long[0], 0x3fff_c000_0000_0000_0000);
    }
    fn each<T: Copy + PartialEq + Debug>(name: Predefined, [a, b, sum, product]: [T; 4]) {
        let results = [Sum, Prod, Max, Min].map(|op| applied(op, &named(name), 1, &[a], &[b])[0]);
        assert_eq!(results, [sum, product, a, b], "{name:?}");
    }
    each(Real2, half);
    each(Real16, quad);
    each(LongDouble, long);
    // -2i × 1.5i is 3.
    let product = applied(Prod, &named(CLongDoubleComplex), 1, &[0, long[1]], &[0, long[0]]);
    assert_eq!(applied(Sum, &named(LongDouble), 1, &product[..1], &[long[3]]), [0]);
}

#[test]
fn ties_go_to_the_lower_index() {
    #[derive(Clone, Debug, PartialEq)]
    #[repr(C)]
    struct Pair<V, I>(V, I);
    let left = (0..1000).flat_map(|_| [Pair(1.0, 5), Pair(2.0, 5), Pair(2.0, -1)]).collect::<Vec<Pair<f64, i32>>>();
    let right = vec![Pair(2.0, 3); 3000];
    assert_eq!(
        applied(Maxloc, &named(DoubleInt), 3000, &left, &right)[2997..],
        [Pair(2.0, 3), Pair(2.0, 3), Pair(2.0, -1)]
    );
    assert_eq!(applied(Minloc, &named(DoubleInt), 3000, &left, &right)[..2], [Pair(1.0, 5), Pair(2.0, 3)]);
    assert_eq!(applied(Minloc, &named(ShortInt), 1, &[Pair(-1i16, 1)], &[Pair(1, 0)]), [Pair(-1, 1)]);
    assert_eq!(applied(Maxloc, &named(TwoReal), 1, &[1.0f32, -2.0], &[1.0, -1.0]), [1.0, -2.0]);
    let unnamed = committed(Contents::ValueIndex { value: Float, index: Int64T });
    assert_eq!(applied(Maxloc, &unnamed, 1, &[Pair(1f32, 1i64)], &[Pair(1.0, 1 << 32)]), [Pair(1.0, 1)]);
}

#[test]
fn gaps_are_left_alone() {
    let odd = committed(Contents::Vector { count: 2000, length: 1, stride: 2, old: named(Int) });
    assert_eq!(applied(Sum, &odd, 1, &[1; 4000], &[10; 4000]), [11, 10].repeat(2000));
    assert!(Op::predefined(Sum).kernel(&odd).is_none() && Op::predefined(Maxloc).kernel(&named(DoubleInt)).is_none());
}

#[test]
fn undefined_combinations_are_refused() {
    let (lengths, displacements, types) = (vec![1, 1], vec![0, 4], vec![named(Int), named(Float)]);
    let mixed = committed(Contents::Struct { lengths, displacements, types });
    let cases = [(Max, Complex), (Band, Double), (Sum, CBool), (Sum, TwoInt), (Maxloc, Int), (Sum, Packed)];
    for (op, datatype) in cases.map(|(op, name)| (op, named(name))).into_iter().chain([(Sum, mixed)]) {
        assert_eq!(Op::predefined(op).check(&datatype).unwrap_err().class(), Class::Op);
    }
}
