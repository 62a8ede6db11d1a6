//! Values that the standard or the C compiler fixes, and the limits.

use ferrule_core::Predefined::{self, *};
use ferrule_core::{Buffer, Class, Contents, Datatype, Order, TypeClass};

use crate::{buffer, committed, named};

fn record(fields: &[(usize, isize, Datatype)]) -> Datatype {
    let (lengths, displacements, types) = fields.iter().cloned().collect();
    committed(Contents::Struct { lengths, displacements, types })
}

fn refusal(contents: Contents) -> Class {
    Datatype::new(contents).unwrap_err().class()
}

#[test]
fn pairs_are_laid_out_as_c_structs() {
    let sizes =
        [FloatInt, DoubleInt, ShortInt, LongDoubleInt].map(named).map(|it| (it.size(), it.extent(), it.true_extent()));
    assert_eq!(sizes, [(8, 8, 8), (12, 16, 12), (6, 8, 8), (20, 32, 20)]);
    assert_eq!(named(DoubleInt).elements_in(20), Some(3));
    assert_eq!(committed(Contents::ValueIndex { value: Double, index: Int }), named(DoubleInt));
    assert_eq!(refusal(Contents::ValueIndex { value: Complex, index: Int }), Class::Type);
}

#[test]
fn markers_prevail_over_data() {
    let marked = record(&[(1, -3, named(Lb)), (1, 0, named(Int)), (1, 6, named(Ub))]);
    let twice = committed(Contents::Contiguous { count: 2, old: marked.clone() });
    assert_eq!((twice.lb(), twice.extent(), twice.true_lb(), twice.true_extent()), (-3, 18, 0, 13));
    assert_eq!(record(&[(1, 0, marked), (1, 100, named(Double))]).extent(), 9);
    assert_eq!(record(&[(1, 0, named(Double)), (1, 8, named(Char))]).extent(), 16);
}

#[test]
fn fortran_kinds_are_selected_by_size() {
    let real = |precision, range| Datatype::new(Contents::F90Real { precision, range }).map(|it| it.basic().unwrap());
    assert_eq!((real(Some(6), None), real(None, Some(38)), real(Some(33), None)), (Ok(Real4), Ok(Real8), Ok(Real16)));
    assert!(real(Some(34), None).is_err() && real(None, None).is_err());
    assert_eq!(Predefined::match_size(TypeClass::Complex, 16), Ok(Complex16));
    assert_eq!(Predefined::match_size(TypeClass::Integer, 3).unwrap_err().class(), Class::Arg);
}

#[test]
fn absolute_addresses_work_from_a_null_base() {
    let (first, second, mut packed) = (7u8, [8u8, 9], [0; 3]);
    let fields =
        [(1, &raw const first), (2, second.as_ptr())].map(|(n, at)| (n, at.expose_provenance() as isize, named(Byte)));
    // SAFETY: the fields are those two locals, which are only read.
    unsafe { Buffer::new(std::ptr::null_mut(), 1, &record(&fields)) }.unwrap().pack(0, &mut packed);
    assert_eq!(packed, [7, 8, 9]);
}

#[test]
fn a_huge_type_costs_no_memory_and_seeks_at_once() {
    let huge = committed(Contents::Vector { count: 1 << 40, length: 1, stride: 2, old: named(Double) });
    let mut runs = Vec::new();
    huge.for_each_run((1 << 43) - 10..1 << 43, |at, len| runs.push((at, len)));
    assert_eq!(runs, [((1 << 44) - 26, 2), ((1 << 44) - 16, 8)]);
    assert_eq!(huge.elements_in(1 << 42), Some(1 << 39));
}

#[test]
fn a_type_that_doubles_at_each_level_stays_small() {
    let mut doubled = record(&[(1, 0, named(Char)), (1, 2, named(Short))]);
    for _ in 0..50 {
        doubled = record(&[(1, 0, doubled.clone()), (1, doubled.extent() + 2, doubled)]);
    }
    assert_eq!(Datatype::from_bytes(&doubled.to_bytes()).unwrap().elements_in(3 << 50), Some(2 << 50));
}

#[test]
fn a_million_blocks_are_compiled_and_packed() {
    let (lengths, displacements): (Vec<_>, Vec<_>) = (0..1_000_000).map(|i| (1 + i % 2, 3 * i as isize)).collect();
    let blocks = committed(Contents::Indexed { lengths, displacements, old: named(Int) });
    let (mut numbers, mut last): (Vec<i32>, _) = ((0..3_000_000).collect(), [0; 4]);
    buffer(&mut numbers, 0, 1, &blocks).pack(blocks.size() - 4, &mut last);
    assert_eq!(i32::from_ne_bytes(last), 2_999_998);
}

#[test]
fn the_deepest_type_works_and_a_deeper_one_is_refused() {
    let mut deep = named(Char);
    for level in 1..=Datatype::MAX_DEPTH as isize {
        deep = record(&[(1, 0, deep), (1, 4 * level, named(if level % 2 == 0 { Char } else { Short }))]);
    }
    let (mut memory, mut packed) = (vec![5u8; 5000], vec![0; deep.size()]);
    let deep = Datatype::from_bytes(&deep.to_bytes()).unwrap();
    buffer(&mut memory, 0, 1, &deep).pack(1, &mut packed[1..]);
    assert_eq!(buffer(&mut memory, 0, 1, &deep).pack_external32(&mut packed), Ok(deep.size()));
    assert!(packed.iter().all(|&byte| byte == 5));
    assert_eq!(refusal(Contents::Dup { old: deep }), Class::Type);
}

#[test]
fn bad_arguments_are_refused() {
    assert_eq!(refusal(Contents::Contiguous { count: 1 << 61, old: named(Int) }), Class::Arg);
    assert_eq!(refusal(Contents::Hvector { count: 3, length: 1, stride: isize::MAX, old: named(Int) }), Class::Arg);
    let (sizes, subsizes, starts) = (vec![4], vec![3], vec![2]);
    assert_eq!(refusal(Contents::Subarray { sizes, subsizes, starts, order: Order::C, old: named(Int) }), Class::Arg);
    let uncommitted = Datatype::new(Contents::Contiguous { count: 2, old: named(Int) }).unwrap();
    // SAFETY: no buffer comes of it.
    let refused = |count, datatype| unsafe { Buffer::new(std::ptr::null_mut(), count, datatype) }.unwrap_err().class();
    assert_eq!(refused(1, &uncommitted), Class::Type);
    assert_eq!(refused(1 << 62, &named(Int)), Class::Count);
    let bytes = uncommitted.to_bytes();
    assert!((0..bytes.len()).all(|len| Datatype::from_bytes(&bytes[..len]).is_err()));
}

#[test]
fn external32_is_big_endian_with_fixed_sizes() {
    #[derive(Debug, Default, PartialEq)]
    #[repr(C)]
    struct Fields(i64, [f32; 2], u32, i16);
    let datatype = record(&[(1, 0, named(Long)), (1, 8, named(Complex)), (1, 16, named(Wchar)), (1, 20, named(Short))]);
    let (mut native, mut external) = ([Fields(-2, [1.0, -2.0], 0x20ac, 0x0102)], [0; 16]);
    assert_eq!(buffer(&mut native, 0, 1, &datatype).pack_external32(&mut external), Ok(16));
    assert_eq!(external, [0xff, 0xff, 0xff, 0xfe, 0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0, 0x20, 0xac, 1, 2]);
    let mut back = [Fields::default()];
    let into = buffer(&mut back, 0, 1, &datatype);
    assert_eq!(into.unpack_external32(&external[1..]).unwrap_err().class(), Class::Truncate);
    into.unpack_external32(&external).unwrap();
    assert_eq!(back, native);
    assert_eq!(datatype.native_size(13), 16);
}
