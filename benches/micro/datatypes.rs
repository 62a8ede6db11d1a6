//! Packing, with a contiguous type for comparison, and the reduction kernels.
#![expect(missing_docs, reason = "criterion's macros define public functions")]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ferrule_core::{Buffer, Builtin, Contents, Datatype, Op, Order, Predefined};

const DOUBLE: Datatype = Datatype::predefined(Predefined::Double);
const INT: Datatype = Datatype::predefined(Predefined::Int);
/// Transports take packed data in slots of about this size.
const SLOT: usize = 16 << 10;

fn shapes() -> [(&'static str, Contents); 7] {
    let (lengths, displacements, types) = (vec![3, 1, 1], vec![0, 32, 48], vec![DOUBLE, INT, DOUBLE]);
    let record = Datatype::new(Contents::Struct { lengths, displacements, types }).unwrap();
    let block = |subsizes| Contents::Subarray {
        sizes: vec![64; 3],
        subsizes,
        starts: vec![0; 3],
        order: Order::C,
        old: DOUBLE,
    };
    let scattered: Vec<isize> = (0..16384).map(|i| 8 * i + i * i % 3).collect();
    let lengths = (0..16384).map(|i| 1 + i * i % 5).collect();
    [
        ("contiguous", Contents::Contiguous { count: 16384, old: DOUBLE }),
        ("column", Contents::Vector { count: 16384, length: 1, stride: 4, old: DOUBLE }),
        ("face", block(vec![64, 64, 2])),
        ("interior", block(vec![30, 30, 20])),
        ("records", Contents::Contiguous { count: 4096, old: record }),
        ("gather", Contents::IndexedBlock { length: 1, displacements: scattered.clone(), old: DOUBLE }),
        ("ragged", Contents::Indexed { lengths, displacements: scattered, old: INT }),
    ]
}

fn lend(memory: &mut [u8], count: usize, datatype: &Datatype) -> Buffer<'static> {
    assert!(datatype.footprint(count).unwrap().end <= memory.len() as isize);
    // SAFETY: the data is inside `memory`, which outlives the buffer.
    unsafe { Buffer::new(memory.as_mut_ptr(), count, datatype) }.unwrap()
}

fn packing(criterion: &mut Criterion) {
    let (mut memory, mut slot) = (vec![1; 2 << 20], vec![0; SLOT]);
    for (name, contents) in shapes() {
        let datatype = Datatype::new(contents).unwrap();
        datatype.commit();
        let buffer = lend(&mut memory, 1, &datatype);
        let pieces = || (0..buffer.len()).step_by(SLOT).map(|offset| (offset, SLOT.min(buffer.len() - offset)));
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(buffer.len() as u64));
        group.bench_function("pack", |bencher| {
            bencher.iter(|| pieces().for_each(|(offset, len)| buffer.pack(offset, black_box(&mut slot[..len]))));
        });
        group.bench_function("unpack", |bencher| {
            bencher.iter(|| pieces().for_each(|(offset, len)| buffer.unpack(offset, black_box(&slot[..len]))));
        });
    }
}

fn reductions(criterion: &mut Criterion) {
    let (mut left, mut right) = (vec![0; 1 << 18], vec![0; 1 << 18]);
    for (op, named) in [
        (Builtin::Sum, Predefined::Double),
        (Builtin::Max, Predefined::Float),
        (Builtin::Min, Predefined::Short),
        (Builtin::Bxor, Predefined::Long),
        (Builtin::Prod, Predefined::CDoubleComplex),
        (Builtin::Sum, Predefined::LongDouble),
        (Builtin::Maxloc, Predefined::DoubleInt),
    ] {
        let (mut group, op) =
            (criterion.benchmark_group(format!("{} {}", op.name(), named.name())), Op::predefined(op));
        for count in [1, 1024] {
            let [input, inout] =
                [&mut left, &mut right].map(|memory| lend(memory, count, &Datatype::predefined(named)));
            group.throughput(Throughput::Elements(count as u64));
            group.bench_function(count.to_string(), |bencher| bencher.iter(|| op.apply(black_box(&input), &inout)));
        }
    }
}

criterion_group!(benches, packing, reductions);
criterion_main!(benches);
