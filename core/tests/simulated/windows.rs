use ferrule_core::{
    Builtin, Collective, Comm, Contents, Datatype, Info, Lock, Op, Operation, Rank, Tag, TargetBuffer, Window,
};

use crate::job::{WORD, each_seed, pattern, words};

fn window(world: &Comm, memory: &mut [u64]) -> Window {
    Window::create(world, words(memory).span().unwrap(), 8, &Info::new()).unwrap()
}

fn at(rank: usize, displacement: isize, count: usize, datatype: &Datatype) -> TargetBuffer<'_> {
    TargetBuffer { rank: Some(Rank::at(rank)), displacement, count, datatype }
}

#[test]
fn what_is_put_between_fences_can_be_got_back() {
    each_seed(3, |world, me| {
        for (len, stride) in [(1, 1), (30, 2), (9000, 1), (9000, 2)] {
            let spread = Datatype::new(Contents::Vector { count: len, length: 1, stride, old: WORD }).unwrap();
            spread.commit();
            let (mut memory, mut sent, mut got) = (vec![0; 2 * len + 1], pattern(me + 1, len), vec![0; len]);
            let window = window(world, &mut memory);
            window.fence(true).unwrap();
            window.access(Operation::Put(&words(&mut sent)), at((me + 1) % 3, 1, 1, &spread)).unwrap();
            window.fence(true).unwrap();
            window.access(Operation::Get(&words(&mut got)), at((me + 1) % 3, 1, 1, &spread)).unwrap();
            window.fence(false).unwrap();
            window.free().unwrap();
            let arrived: Vec<_> = memory[1..].iter().copied().step_by(stride as usize).take(len).collect();
            assert!(got == sent && memory[0] == 0 && arrived == pattern((me + 2) % 3 + 1, len));
        }
    });
}

#[test]
fn locks_and_accumulates_lose_no_update() {
    each_seed(4, |world, me| {
        let (mut memory, mut tickets, sum) = ([0; 2], Vec::new(), Op::predefined(Builtin::Sum));
        let window = window(world, &mut memory);
        for _ in 0..5 {
            let (mut value, mut one, mut ticket) = ([0], [1], [0]);
            window.lock(Some(Rank(0)), Lock::Exclusive, false).unwrap();
            window.access(Operation::Get(&words(&mut value)), at(0, 0, 1, &WORD)).unwrap();
            window.flush(Some(Rank(0)), false).unwrap();
            value[0] += 1;
            window.access(Operation::Put(&words(&mut value)), at(0, 0, 1, &WORD)).unwrap();
            window.unlock(Some(Rank(0))).unwrap();

            window.lock_all(false).unwrap();
            let (origin, result) = (words(&mut one), words(&mut ticket));
            let fetch = Operation::Accumulate { origin: &origin, op: &sum, result: Some(&result) };
            let request = window.access_with_request(fetch, at(0, 1, 1, &WORD)).unwrap();
            assert_eq!(world.runtime().wait(request).unwrap().error, None);
            tickets.push(ticket[0]);
            window.unlock_all().unwrap();
        }
        window.free().unwrap();
        assert!(tickets.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(memory, [20 * u64::from(me == 0); 2]);
    });
}

#[test]
fn partitions_arrive_one_by_one_and_may_be_cut_differently() {
    each_seed(2, |world, me| {
        let (runtime, mut data) = (world.runtime(), vec![0; 1200]);
        let request = match me {
            0 => world.psend_init(&words(&mut data), 6, Some(Rank(1)), Tag(2)),
            _ => world.precv_init(&words(&mut data), 4, Some(Rank(0)), Tag(2)),
        };
        let request = request.unwrap();
        for round in 1..3 {
            data.copy_from_slice(&pattern(round * (1 - me), 1200));
            runtime.start_request(request).unwrap();
            if me == 0 {
                [5, 4].into_iter().for_each(|partition| runtime.partition_ready(request, partition).unwrap());
                world.run(&Collective::Barrier).unwrap();
                (0..4).for_each(|partition| runtime.partition_ready(request, partition).unwrap());
            } else {
                while !runtime.partition_arrived(request, 3).unwrap() {}
                assert!(data[900..] == pattern(round, 1200)[900..] && !runtime.partition_arrived(request, 2).unwrap());
                world.run(&Collective::Barrier).unwrap();
            }
            assert_eq!(runtime.wait(request).unwrap().error, None);
            assert!(data == pattern(round, 1200));
        }
    });
}
