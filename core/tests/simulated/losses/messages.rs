//! Point-to-point messages, of every protocol.

use ferrule_core::{BsendBuffer, Buffer, Class, Found, Mode, Outbound, Rank, Source, Tag};

use super::{die_if, jobs_of, kill_in, ranks_in};
use crate::job::{pattern, words};

#[test]
fn only_messages_to_and_from_the_dead_fail() {
    kill_in(|world, seed| {
        let (runtime, me, len) = (world.runtime(), world.rank().index(), [1, 300, 5000, 40_000][seed as usize % 4]);
        let (mut mine, mut rooms) = (pattern(me, len), vec![vec![0; len]; world.size()]);
        let mode = [Mode::Standard, Mode::Synchronous, Mode::Buffered][seed as usize % 3];
        runtime.attach_buffer(runtime.attachment(), BsendBuffer::Automatic).unwrap();
        let start = |(rank, room): (usize, &mut Vec<u64>)| {
            let sending = world.isend(&words(&mut mine), Some(Rank::at(rank)), Tag(0), mode).unwrap();
            [sending, world.irecv(&words(room), Source::Rank(Rank::at(rank)), Some(Tag(0))).unwrap()]
        };
        let requests: Vec<_> = rooms.iter_mut().enumerate().map(start).collect();
        for (rank, requests) in requests.into_iter().enumerate() {
            let [sent, received] = requests.map(|request| runtime.wait(request).unwrap());
            assert!(received.error.is_some() || rooms[rank] == pattern(rank, len));
            for failed in [sent, received].into_iter().filter(|it| it.error.is_some()) {
                assert_eq!((failed.error.unwrap().class(), failed.context), (Class::ProcFailed, world.context()));
                assert!(ranks_in(world, &world.failed()).contains(&rank));
            }
        }
        runtime.detach_buffer(runtime.attachment());
    });
}

#[test]
fn partitions_and_send_receives() {
    kill_in(|world, seed| {
        let (runtime, me, size, len) =
            (world.runtime(), world.rank().index(), world.size(), [4, 12_000][seed as usize % 2]);
        let (to, from) = (Some(Rank::at((me + 1) % size)), Rank::at((me + size - 1) % size));
        let (mut mine, mut room) = (pattern(me, len), vec![0; len]);
        let send = world.psend_init(&words(&mut mine), 4, to, Tag(0)).unwrap();
        let receive = world.precv_init(&words(&mut room), 2, Some(from), Tag(0)).unwrap();
        for _ in 0..2 {
            room.fill(0);
            [send, receive].into_iter().for_each(|request| runtime.start_request(request).unwrap());
            (0..4).for_each(|partition| runtime.partition_ready(send, partition).unwrap());
            let [_, received] =
                [send, receive].map(|request| runtime.wait(request).unwrap().error.map(|it| it.class()));
            assert!(received == Some(Class::ProcFailed) || room == pattern(from.index(), len));
        }
        [send, receive].into_iter().for_each(|request| runtime.free_request(request).unwrap());
        room.fill(0);
        let sent = words(&mut mine);
        let outbound = Outbound { buffer: Some(&sent), to, tag: Tag(1) };
        let outcome = world.sendrecv(outbound, &words(&mut room), Source::Rank(from), Some(Tag(1))).unwrap();
        assert!(outcome.error.is_some() || room == pattern(from.index(), len));
    });
}

#[test]
fn a_receive_from_any_source_stays_pending_until_the_failure_is_acknowledged() {
    for setup in jobs_of(3) {
        setup.run(|world, me| {
            let (runtime, mut word) = (world.runtime(), [7]);
            die_if(me == 2);
            if me == 1 {
                world.recv(&Buffer::empty(), Source::Rank(Rank(0)), None).unwrap().into_result().unwrap();
                return world.send(&words(&mut word), Some(Rank(0)), Tag(5), Mode::Standard).unwrap();
            }
            let class = |error: Option<ferrule_core::Error>| error.map(|it| it.class());
            let request = world.irecv(&words(&mut word), Source::Any, Some(Tag(5))).unwrap();
            assert_eq!(runtime.any_complete([Some(request)].into_iter(), true), Ok(Found::Complete(0)));
            assert_eq!(class(runtime.wait_resumably(request).unwrap().error), Some(Class::ProcFailedPending));
            assert_eq!(class(world.recv(&Buffer::empty(), Source::Any, None).unwrap().error), Some(Class::ProcFailed));
            assert_eq!(class(world.probe(Source::Any, None, true).err()), Some(Class::ProcFailed));
            assert_eq!((world.acknowledge_failures(0), world.acknowledge_failures(9)), (0, 1));
            assert_eq!(runtime.test(request), Ok(None));
            world.send(&Buffer::empty(), Some(Rank(1)), Tag(0), Mode::Standard).unwrap();
            assert_eq!(runtime.wait_resumably(request).unwrap().into_result().unwrap().source, Source::Rank(Rank(1)));
        });
    }
}

#[test]
fn a_receive_on_a_freed_communicator_fails_only_if_its_sender_dies() {
    for (turn, setup) in jobs_of(3).take(4).enumerate() {
        setup.run(|world, me| {
            let (comm, empty) = (world.dup().unwrap(), Buffer::empty());
            let _ = world.agree(&mut 0);
            let receive = |from| comm.irecv(&empty, Source::Rank(Rank(from)), None).unwrap();
            let (requests, kept) = ((me == 0).then(|| [2, 1].map(receive)), (me == 1).then(|| comm.clone()));
            drop(comm);
            (0..turn / 2 * 300).for_each(|_| drop(world.dup()));
            die_if(me == 2);
            let _ = world.agree(&mut 0);
            kept.inspect(|comm| comm.send(&empty, Some(Rank(0)), Tag(0), Mode::Standard).unwrap());
            let class = |request| world.runtime().wait(request).unwrap().error.map(|error| error.class());
            assert!(requests.is_none_or(|requests| requests.map(class) == [Some(Class::ProcFailed), None]));
        });
    }
}
