use ferrule_core::{Buffer, Class, Collective, Contents, Datatype, Mode, Outbound, Rank, Source, Tag};

use crate::job::{SEEDS, Setup, WORD, counter, each_seed, pattern, typed, words};

const LENGTHS: [usize; 7] = [0, 1, 5, 14, 100, 3000, 20_000];
const FIRST: Source = Source::Rank(Rank(0));

#[test]
fn messages_of_every_length_and_mode_keep_their_order() {
    each_seed(3, |world, me| {
        let plan = || LENGTHS.into_iter().flat_map(|len| [(len, Mode::Standard), (len, Mode::Synchronous)]).enumerate();
        let mut sent: Vec<_> = plan().map(|(number, (len, _))| pattern(number, len)).collect();
        let next = Some(Rank::at((me + 1) % 3));
        let send = |(number, (_, mode)): (usize, _)| {
            world.isend(&words(&mut sent[number]), next, Tag(number as u32 % 2), mode)
        };
        let requests: Vec<_> = plan().map(send).collect();
        for (number, (len, _)) in plan() {
            let mut received = vec![0; len + 1];
            let status = world.recv(&words(&mut received), Source::Any, None).unwrap().into_result().unwrap();
            assert_eq!(
                (status.source, status.tag),
                (Source::Rank(Rank::at((me + 2) % 3)), Some(Tag(number as u32 % 2)))
            );
            assert_eq!((status.bytes, &received[..len]), (len * 8, &pattern(number, len)[..]));
        }
        requests
            .into_iter()
            .for_each(|request| assert_eq!(world.runtime().wait(request.unwrap()).unwrap().error, None));
    });
}

#[test]
fn either_side_may_be_strided_and_may_be_the_same_rank() {
    each_seed(2, |world, me| {
        for (len, partner) in LENGTHS.into_iter().flat_map(|len| [(len, me), (len, 1 - me)]) {
            let strided = Datatype::new(Contents::Vector { count: len, length: 1, stride: 2, old: WORD }).unwrap();
            strided.commit();
            let (mut wide, mut narrow, mut back) = (pattern(7, 2 * len), vec![0; len], vec![0; 2 * len]);
            let exchange = |from: &Buffer, to: &Buffer<'static>| {
                let send = Outbound { buffer: Some(from), to: Some(Rank::at(partner)), tag: Tag(0) };
                world.sendrecv(send, to, Source::Rank(Rank::at(partner)), None).unwrap().into_result().unwrap()
            };
            exchange(&typed(&mut wide, 1, &strided), &words(&mut narrow));
            exchange(&words(&mut narrow), &typed(&mut back, 1, &strided));
            wide.iter_mut().skip(1).step_by(2).for_each(|gap| *gap = 0);
            assert_eq!(back, wide);
        }
    });
}

#[test]
fn a_long_message_survives_any_limit_on_registration_and_leaves_none_behind() {
    for (seed, lockable) in [usize::MAX, 3 << 20, 1 << 20, 0].into_iter().enumerate() {
        let mut setup = Setup::new(seed as u64, 2);
        (setup.network.remote_memory, setup.network.lockable, setup.network.slot) = (true, lockable, 64 << 10);
        setup.run(|world, me| {
            let (mut sent, mut received) = (pattern(me, 900_001), vec![0; 900_001]);
            let buffer = words(&mut sent);
            let send = Outbound { buffer: Some(&buffer), to: Some(Rank::at(1 - me)), tag: Tag(0) };
            world.sendrecv(send, &words(&mut received), Source::Any, None).unwrap().into_result().unwrap();
            assert!(received == pattern(1 - me, 900_001));
            world.run(&Collective::Barrier).unwrap();
            assert_eq!(counter(world, "buffers registered"), counter(world, "buffers deregistered"));
            assert_eq!(counter(world, "buffers registered") > 0, lockable > 0);
        });
    }
}

#[test]
fn a_short_receive_is_truncated_and_the_next_is_whole() {
    each_seed(2, |world, me| {
        for len in LENGTHS.into_iter().skip(1) {
            if me == 0 {
                (0..2).for_each(|_| {
                    world.send(&words(&mut pattern(1, len)), Some(Rank(1)), Tag(0), Mode::Standard).unwrap()
                });
                continue;
            }
            let mut received = vec![0; len];
            let completion = world.recv(&words(&mut received[..len / 2]), FIRST, None).unwrap();
            assert_eq!((completion.error.unwrap().class(), completion.status.bytes), (Class::Truncate, len / 2 * 8));
            assert_eq!(received, [pattern(1, len / 2), vec![0; len - len / 2]].concat());
            assert_eq!(world.recv(&words(&mut received), FIRST, None).unwrap().error, None);
            assert_eq!(received, pattern(1, len));
        }
    });
}

#[test]
fn a_cancelled_message_is_never_received_and_its_neighbours_are() {
    each_seed(2, |world, me| {
        let runtime = world.runtime();
        for (len, mode) in LENGTHS.into_iter().skip(1).flat_map(|len| [(len, Mode::Standard), (len, Mode::Synchronous)])
        {
            let mut messages = [0, 1, 2].map(|label| pattern(label, len));
            if me == 0 {
                let sends =
                    messages.each_mut().map(|data| world.isend(&words(data), Some(Rank(1)), Tag(0), mode).unwrap());
                runtime.cancel(sends[1]).unwrap();
                assert!(runtime.wait(sends[1]).unwrap().status.cancelled);
                world.run(&Collective::Barrier).unwrap();
                assert!([sends[0], sends[2]].iter().all(|&send| !runtime.wait(send).unwrap().status.cancelled));
            } else {
                world.run(&Collective::Barrier).unwrap();
                for label in [0, 2] {
                    assert_eq!(world.recv(&words(&mut messages[1]), FIRST, None).unwrap().error, None);
                    assert_eq!(messages[1], messages[label]);
                }
            }
        }
    });
}

#[test]
fn a_matched_probe_hides_its_message_from_later_receives() {
    each_seed(2, |world, me| {
        let runtime = world.runtime();
        for len in LENGTHS {
            let mut messages = [0, 1].map(|label| pattern(label * (1 - me), len));
            let requests = if me == 0 {
                messages.each_mut().map(|data| world.isend(&words(data), Some(Rank(1)), Tag(3), Mode::Standard))
            } else {
                let (message, status) = world.matched_probe(Source::Any, None, true).unwrap().unwrap();
                assert_eq!(status.bytes, len * 8);
                let second = world.irecv(&words(&mut messages[1]), FIRST, None);
                [second, runtime.receive_message(message, &words(&mut messages[0]))]
            };
            requests.into_iter().for_each(|request| assert_eq!(runtime.wait(request.unwrap()).unwrap().error, None));
            assert_eq!(messages, [pattern(0, len), pattern(1, len)]);
        }
    });
}

#[test]
fn a_flood_past_the_budget_makes_the_sender_wait() {
    for seed in SEEDS {
        let mut setup = Setup::new(seed, 2);
        setup.settings.unexpected_bytes = 10_000;
        setup.run(|world, me| {
            let (runtime, mut messages) =
                (world.runtime(), (0..3000).map(|number| pattern(number, 8)).collect::<Vec<_>>());
            if me == 0 {
                let send =
                    |data: &mut Vec<u64>| world.isend(&words(data), Some(Rank(1)), Tag(0), Mode::Standard).unwrap();
                let mut requests: Vec<_> = messages[..2000].iter_mut().map(send).collect();
                world.run(&Collective::Barrier).unwrap();
                requests.extend(messages[2000..].iter_mut().map(send));
                requests.into_iter().for_each(|request| assert_eq!(runtime.wait(request).unwrap().error, None));
                return;
            }
            world.run(&Collective::Barrier).unwrap();
            for expected in &messages {
                let mut received = [0; 8];
                assert_eq!(world.recv(&words(&mut received), FIRST, None).unwrap().error, None);
                assert_eq!(received[..], expected[..]);
            }
            // All that a receiver sends are answers, and eager messages need none.
            assert!(counter(world, "frames") > 500);
        });
    }
}

#[test]
fn a_stale_request_is_refused() {
    Setup::new(0, 1).run(|world, _| {
        let request = world.irecv(&Buffer::empty(), Source::Null, None).unwrap();
        assert_eq!(world.runtime().wait(request).unwrap().status.source, Source::Null);
        for _ in 0..500 {
            let other = world.irecv(&Buffer::empty(), Source::Null, None).unwrap();
            assert_eq!(world.runtime().wait(request).unwrap_err().class(), Class::Request);
            world.runtime().free_request(other).unwrap();
        }
    });
}

#[test]
#[should_panic = "aborted with status 1"]
fn a_failed_link_ends_the_job() {
    let mut setup = Setup::new(1, 4);
    setup.network.failing_frame = Some(5);
    setup.run(|world, _| (0..10).try_for_each(|_| world.run(&Collective::Barrier)));
}
