//! The shared-memory ring and the matching queues, each on one core, so that only their own work is timed.
#![expect(missing_docs, reason = "criterion's macros define public functions")]

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferrule_core::{Buffer, Mode, Rank, Runtime, Source, Tag};
use ferrule_transports::shm::{NodeMemory, Shm};
use ferrule_transports::{Flow, Peer, ProcessId, Sink, Span, Token, Transport};

/// Copies each frame out, as a receive would.
struct Receiver(Vec<u8>);

impl Sink for Receiver {
    fn frame(&mut self, _: Peer, frame: &[u8]) -> Flow {
        self.0[..frame.len()].copy_from_slice(frame);
        Flow::Continue
    }

    fn landing(&mut self, _: Peer) -> Option<Span> {
        None
    }

    fn landed(&mut self, _: Peer, _: usize) {}

    fn completed(&mut self, _: Token) {}

    fn identify(&mut self, process: ProcessId) -> Peer {
        Peer(process.rank)
    }
}

fn ring(criterion: &mut Criterion) {
    let memories = NodeMemory::for_threads(&[Peer(0), Peer(1)]).unwrap();
    let mut ends = memories.into_iter().map(|memory| Shm::new(memory, Default::default()));
    let (mut sender, mut receiver) = ends.next().zip(ends.next()).unwrap();
    let mut group = criterion.benchmark_group("ring");
    for len in [24, 1 << 10, 16 << 10] {
        let (data, mut sink) = (vec![1; len], Receiver(vec![0; len]));
        group.throughput(Throughput::Bytes(len as u64)).bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| {
                sender.try_send(Peer(1), len, |slot| slot.copy_from_slice(&data[..slot.len()]));
                receiver.poll(&mut sink).unwrap()
            });
        });
    }
}

/// Receives are posted in the opposite order to the sends, which is the worst case for a list.
fn matching(criterion: &mut Criterion) {
    let (world, _) = Runtime::start().unwrap();
    let (mut group, nothing) = (criterion.benchmark_group("matching"), Buffer::empty());
    for (name, source) in [("exact", Source::Rank(Rank(0))), ("any-source", Source::Any)] {
        for depth in [1, 64, 4096] {
            group.throughput(Throughput::Elements(depth.into())).bench_function(
                BenchmarkId::new(name, depth),
                |bencher| {
                    bencher.iter(|| {
                        let post = |tag| world.irecv(&nothing, source, Some(Tag(tag))).unwrap();
                        let receives: Vec<_> = (0..depth).rev().map(post).collect();
                        (0..depth)
                            .for_each(|tag| world.send(&nothing, Some(Rank(0)), Tag(tag), Mode::Standard).unwrap());
                        receives.into_iter().for_each(|receive| drop(world.runtime().wait(receive)));
                    });
                },
            );
        }
    }
}

criterion_group!(benches, ring, matching);
criterion_main!(benches);
