//! What must advance while a rank computes. Without its progress thread, the simulation would stand still.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_core::{BsendBuffer, Comm, Info, Lock, Mode, Operation, Rank, Source, Tag, TargetBuffer, Window};

use crate::job::{SEEDS, Setup, WORD, compute, pattern, words};

const LEN: usize = 150_000;

/// Both ranks `prepare` and `finish`. In between, rank 0 stays outside MPI until rank 1 has done its `work`.
fn while_rank_0_computes<T>(
    prepare: impl Fn(&Comm, usize) -> T + Sync,
    work: impl Fn(&Comm, &T) + Sync,
    finish: impl Fn(&Comm, T) + Sync,
) {
    for mut setup in SEEDS.flat_map(|seed| Setup::both_ways(seed, 2)) {
        setup.network.slot = setup.network.slot.max(4096);
        let is_done = AtomicBool::new(false);
        setup.run(|world, me| {
            let prepared = prepare(world, me);
            if me == 1 {
                work(world, &prepared);
                is_done.store(true, Relaxed);
            }
            while !is_done.load(Relaxed) {
                compute();
            }
            finish(world, prepared);
        });
    }
}

#[test]
fn a_buffered_send_arrives() {
    while_rank_0_computes(
        |world, me| {
            world.runtime().attach_buffer(world.attachment(), BsendBuffer::Automatic).unwrap();
            if me == 0 {
                world.send(&words(&mut pattern(1, LEN)), Some(Rank(1)), Tag(0), Mode::Buffered).unwrap();
            }
        },
        |world, ()| {
            let mut data = vec![0; LEN];
            assert_eq!(world.recv(&words(&mut data), Source::Any, None).unwrap().error, None);
            assert!(data == pattern(1, LEN));
        },
        |world, ()| assert!(world.runtime().detach_buffer(world.attachment()).is_some()),
    );
}

#[test]
fn a_passive_target_grants_its_lock_and_answers_a_get() {
    while_rank_0_computes(
        |world, me| {
            let mut memory = pattern(me + 1, LEN);
            (Window::create(world, words(&mut memory).span().unwrap(), 8, &Info::new()).unwrap(), memory)
        },
        |_, (window, _)| {
            let (mut got, rank) = (vec![0; LEN], Some(Rank(0)));
            window.lock(rank, Lock::Exclusive, false).unwrap();
            let target = TargetBuffer { rank, displacement: 0, count: LEN, datatype: &WORD };
            window.access(Operation::Get(&words(&mut got)), target).unwrap();
            window.unlock(rank).unwrap();
            assert!(got == pattern(1, LEN));
        },
        |_, (window, _memory)| window.free().unwrap(),
    );
}
