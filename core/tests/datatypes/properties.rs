//! Random nested types against their naive type maps.

use ferrule_core::{Contents, Datatype, Distributed, Distribution, Order, Predefined};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::model::TypeMap;
use crate::{buffer, committed, named};

fn leaf() -> impl Strategy<Value = Datatype> {
    use Predefined::*;
    let names = [Char, Char, Short, Int, Int, Double, LongDouble, Complex8, ShortInt, DoubleInt, Lb, Ub];
    let unnamed = [
        Contents::F90Integer { range: 3 },
        Contents::F90Real { precision: Some(7), range: None },
        Contents::F90Complex { precision: None, range: Some(30) },
        Contents::ValueIndex { value: Float, index: Int64T },
    ];
    select(names.map(named).into_iter().chain(unnamed.map(committed)).collect::<Vec<_>>())
}

fn derived(old: BoxedStrategy<Datatype>) -> impl Strategy<Value = Datatype> {
    let count = || prop_oneof![1 => Just(0), 8 => 1..5usize, 3 => 5..40usize];
    let length = || prop_oneof![1 => Just(0), 12 => 1..4usize];
    let order = || select(&[Order::C, Order::Fortran][..]);
    let blocks = || count().prop_flat_map(move |count| (vec(length(), count), vec(-20..60isize, count)));
    let subarray = (1..6usize)
        .prop_flat_map(|size| (Just(size), 0..=size))
        .prop_flat_map(|(size, part)| (Just(size), Just(part), 0..=size - part));
    let dimension = (1..9usize, 1..4usize, 0..4usize, 0..3).prop_map(|(size, processes, extra, kind)| match kind {
        0 => Distributed { size, distribution: Distribution::None, block: None, processes: 1 },
        1 => Distributed { size, distribution: Distribution::Cyclic, block: (extra > 0).then_some(extra), processes },
        _ => {
            let block = (extra > 0).then(|| size.div_ceil(processes) + extra - 1);
            Distributed { size, distribution: Distribution::Block, block, processes }
        }
    });
    let old = || old.clone();
    prop_oneof![
        old().prop_map(|old| Contents::Dup { old }),
        (count(), old()).prop_map(|(count, old)| Contents::Contiguous { count, old }),
        (count(), length(), -4..6isize, old()).prop_map(|(count, length, stride, old)| Contents::Vector {
            count,
            length,
            stride,
            old
        }),
        (count(), length(), -40..90isize, old()).prop_map(|(count, length, stride, old)| Contents::Hvector {
            count,
            length,
            stride,
            old
        }),
        (blocks(), old()).prop_map(|((lengths, displacements), old)| Contents::Indexed { lengths, displacements, old }),
        (blocks(), old()).prop_map(|((lengths, displacements), old)| Contents::Hindexed {
            lengths,
            displacements,
            old
        }),
        (length(), blocks(), old()).prop_map(|(length, (_, displacements), old)| Contents::IndexedBlock {
            length,
            displacements,
            old
        }),
        (length(), blocks(), old()).prop_map(|(length, (_, displacements), old)| Contents::HindexedBlock {
            length,
            displacements,
            old
        }),
        vec((length(), -30..100isize, old()), 0..5).prop_map(|fields| {
            let (lengths, displacements, types) = fields.into_iter().collect();
            Contents::Struct { lengths, displacements, types }
        }),
        (vec(subarray, 1..4), order(), old()).prop_map(|(dimensions, order, old)| {
            let (sizes, subsizes, starts) = dimensions.into_iter().collect();
            Contents::Subarray { sizes, subsizes, starts, order, old }
        }),
        (vec(dimension, 1..3), 0..99usize, order(), old()).prop_map(|(dimensions, rank, order, old)| {
            let size = dimensions.iter().map(|dimension| dimension.processes).product();
            Contents::Darray { size, rank: rank % size, dimensions, order, old }
        }),
        (-20..20isize, -30..60isize, old()).prop_map(|(lb, extent, old)| Contents::Resized { lb, extent, old }),
    ]
    .prop_map(committed)
    .prop_filter("small enough to list", |datatype| {
        datatype.size() < 20_000 && datatype.extent().abs() < 1 << 18 && datatype.true_extent() < 1 << 18
    })
}

fn datatype() -> impl Strategy<Value = Datatype> {
    (0..3).fold(leaf().boxed(), |old, _| prop_oneof![1 => leaf(), 5 => derived(old)].boxed())
}

/// The same type, constructed afresh from what decoding gives.
fn rebuilt(datatype: &Datatype) -> Datatype {
    let mut contents = datatype.contents().clone();
    match &mut contents {
        Contents::Struct { types, .. } => types.iter_mut().for_each(|old| *old = rebuilt(old)),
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
        | Contents::Resized { old, .. } => *old = rebuilt(old),
        _ => {}
    }
    committed(contents)
}

fn check_bounds(datatype: &Datatype, map: &TypeMap) {
    let bytes = map.bytes();
    let (low, high) = (bytes.iter().min().map_or(0, |&low| low), bytes.iter().max().map_or(0, |high| high + 1));
    assert_eq!((datatype.size(), datatype.lb(), datatype.extent()), (bytes.len(), map.lb().0, map.extent()));
    assert_eq!((datatype.true_lb(), datatype.true_extent()), (low, high - low));
}

fn check_packing(datatype: &Datatype, count: usize, places: &[isize], piece: usize) {
    let data = datatype.footprint(count).unwrap();
    let index = |place: isize| (place - data.start) as usize;
    let mut memory: Vec<u8> = (0..data.len()).map(|i| (i % 251 + 1) as u8).collect();
    let expected: Vec<u8> = places.iter().map(|&place| memory[index(place)]).collect();
    let mut covered = vec![0; data.len()];
    places.iter().for_each(|&place| covered[index(place)] = memory[index(place)]);
    let from = buffer(&mut memory, -data.start, count, datatype);
    assert_eq!(from.span().is_some(), places.windows(2).all(|pair| pair[1] == pair[0] + 1));

    for piece in [piece, usize::MAX] {
        let (mut packed, mut unpacked, mut visited) = (vec![0; places.len()], vec![0; data.len()], Vec::new());
        let to = buffer(&mut unpacked, -data.start, count, datatype);
        for (number, bytes) in packed.chunks_mut(piece).enumerate() {
            from.pack(number * piece, bytes);
            to.unpack(number * piece, bytes);
            let before = visited.len();
            datatype.for_each_run(number * piece..number * piece + bytes.len(), |at, len| {
                assert!(visited.len() == before || visited.last() != Some(&(at - 1)), "runs are not merged");
                visited.extend(at..at + len as isize);
            });
        }
        assert!(packed == expected && unpacked == covered && visited == places);
    }

    let mut copied = vec![0; data.len()];
    from.copy_to(&buffer(&mut copied, -data.start, count, datatype));
    assert!(copied == covered);
}

fn check_signature(datatype: &Datatype, map: &TypeMap, elements: usize) {
    let prefix: Vec<_> = map.entries.iter().cycle().take(elements).map(|entry| named(entry.1)).collect();
    let (elements, bytes) = (prefix.len(), prefix.iter().map(Datatype::size).sum());
    assert_eq!((datatype.elements_in(bytes), datatype.bytes_of_elements(elements)), (Some(elements), bytes));
    if let Some(last) = prefix.last() {
        assert_eq!(datatype.elements_in(bytes - 1), (last.size() == 1).then_some(elements - 1));
        assert_ne!(datatype.signature(bytes), datatype.signature(bytes - last.size()));
    }
    let flat =
        committed(Contents::Struct { lengths: vec![1; elements], displacements: vec![0; elements], types: prefix });
    assert_eq!(datatype.signature(bytes), flat.signature(bytes));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_engine_agrees_with_the_type_map(
        original in datatype(),
        count in prop_oneof![0..4usize, 4..12usize],
        piece in prop_oneof![1..9usize, 9..700usize],
        elements in 0..200usize,
    ) {
        let map = TypeMap::of(&original);
        let places = TypeMap::join([(0, count, map.clone())].into_iter()).bytes();
        check_packing(&original, count, &places, piece);
        check_signature(&original, &map, elements);
        for datatype in [rebuilt(&original), Datatype::from_bytes(&original.to_bytes()).unwrap(), original] {
            check_bounds(&datatype, &map);
            let mut visited = Vec::new();
            datatype.for_each_run(0..datatype.size(), |at, len| visited.extend(at..at + len as isize));
            prop_assert!(visited == map.bytes());
        }
    }
}
