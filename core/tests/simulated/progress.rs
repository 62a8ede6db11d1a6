//! What must advance while a rank computes. Without its progress thread, the simulation would stand still.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_core::{
    BsendBuffer, Builtin, Collective, Comm, Info, Lock, Mode, Op, Operation, Rank, Reduction, Source, Tag,
    TargetBuffer, Window,
};

use crate::job::{SEEDS, Setup, WORD, compute, each_seed, pattern, words};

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
fn a_long_send_arrives_and_a_long_receive_lets_its_sender_go_on() {
    for sender in [0, 1] {
        while_rank_0_computes(
            |world, me| {
                let (mut data, other) = (pattern(usize::from(me == sender), LEN), Rank::at(1 - me));
                let request = match me == sender {
                    true => world.isend(&words(&mut data), Some(other), Tag(0), Mode::Standard),
                    false => world.irecv(&words(&mut data), Source::Rank(other), None),
                };
                (request.unwrap(), data)
            },
            |world, (request, _)| {
                while world.runtime().peek(*request).unwrap().is_none() {
                    compute()
                }
            },
            |world, (request, data)| {
                assert_eq!(world.runtime().wait(request).unwrap().error, None);
                assert!(data == pattern(1, LEN));
            },
        );
    }
}

#[test]
fn nonblocking_collectives_end_one_after_another() {
    while_rank_0_computes(
        |world, _| {
            [1, LEN, 3].map(|len| {
                let mut data = pattern(1, len);
                let sum = Reduction { send: None, recv: words(&mut data), op: Op::predefined(Builtin::Sum) };
                (world.start(Collective::Allreduce(sum)).unwrap(), data)
            })
        },
        |world, [.., (last, _)]| {
            while world.runtime().peek(*last).unwrap().is_none() {
                compute()
            }
        },
        |world, started| {
            for (request, data) in started {
                assert_eq!(world.runtime().wait(request).unwrap().error, None);
                assert!(data.iter().zip(pattern(1, data.len())).all(|(&sum, word)| sum == 2 * word));
            }
        },
    );
}

#[test]
fn starting_a_persistent_request_again_and_again_takes_no_memory() {
    Setup::new(0, 1).run(|world, _| {
        let (runtime, mut data) = (world.runtime(), vec![0; LEN]);
        let request = world.recv_init(&words(&mut data), Source::Any, None).unwrap();
        let held = [100, 10_000].map(|starts| {
            for _ in 0..starts {
                runtime.start_request(request).unwrap();
                runtime.cancel(request).unwrap();
                assert!(runtime.wait(request).unwrap().status.cancelled);
            }
            crate::heap::HELD.get()
        });
        assert_eq!(held[0], held[1]);
    });
}

#[test]
fn the_programs_own_operation_runs_only_on_its_threads() {
    each_seed(3, |world, _| {
        let (program, mut values) = (std::thread::current().id(), [[0], [0]]);
        let own = Op::user(true, move |_, _, _, _| assert_eq!(std::thread::current().id(), program));
        let requests = [(0, Op::predefined(Builtin::Sum)), (1, own)].map(|(at, op)| {
            world.start(Collective::Allreduce(Reduction { send: None, recv: words(&mut values[at]), op })).unwrap()
        });
        (0..200).for_each(|_| compute());
        assert!(requests.into_iter().all(|request| world.runtime().wait(request).unwrap().error.is_none()));
    });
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
