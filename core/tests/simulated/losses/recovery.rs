//! Deaths in the very calls that recover from them, and in those that make communicators.

use std::sync::mpsc::channel;

use ferrule_core::{Buffer, Class, Collective, Comm, Mode, Rank, Source, Tag};
use ferrule_transports::sim::Config;

use super::{die_if, has_succeeded, jobs_of, kill_in, kill_prepared, ranks_in};
use crate::job::{SEEDS, Setup, compute, counter, pattern, words};

/// The even ranks and the odd ones.
pub(super) fn halves(world: &Comm) -> Comm {
    let side = world.rank().0 % 2;
    let half = world.split(Some(side), 0).unwrap().unwrap();
    half.create_inter(Rank(0), Some((world, Rank(1 - side))), Tag(0)).unwrap()
}

#[test]
fn agree() {
    kill_in(|world, _| {
        [(); 3].map(|()| {
            let mut flag = !(1 << world.rank().0);
            let outcome = world.agree(&mut flag);
            let (failed, has_succeeded) = (ranks_in(world, &world.failed()), has_succeeded(world, &outcome));
            let known = if has_succeeded { ranks_in(world, &world.acknowledged_failures()) } else { failed };
            assert!((0..world.size()).all(|rank| flag >> rank & 1 == 0 || known.contains(&rank)));
            world.acknowledge_failures(usize::MAX);
            (flag, has_succeeded)
        })
    });
}

#[test]
fn nonblocking_agree_and_shrink() {
    kill_in(|world, _| {
        let ((flags, flag), (comms, comm)) = (channel(), channel());
        let agreeing = world.start_agreement(!(1 << world.rank().0), move |it| flags.send(it).unwrap()).unwrap();
        let shrinking = world.start_shrinking(move |it| comms.send(it).unwrap()).unwrap();
        (0..world.rank().0 % 3).for_each(|_| compute());
        assert_eq!(world.runtime().wait(shrinking).unwrap().error, None);
        let has_succeeded = has_succeeded(world, &world.runtime().wait(agreeing).unwrap().into_result());
        (has_succeeded, flag.recv().unwrap(), ranks_in(world, comm.recv().unwrap().unwrap().group()))
    });
}

#[test]
fn shrink() {
    kill_in(|world, _| {
        let known = ranks_in(world, &world.failed());
        let members = ranks_in(world, world.shrink().unwrap().unwrap().group());
        let failed = ranks_in(world, &world.failed());
        assert!(members.is_sorted() && known.iter().all(|rank| !members.contains(rank)));
        assert!((0..world.size()).all(|rank| members.contains(&rank) || failed.contains(&rank)));
        members
    });
}

#[test]
fn agree_and_shrink_between_groups() {
    kill_prepared(halves, |world, inter, _| {
        let (me, mut flag) = (world.rank().0, !(1 << world.rank().0));
        let outcome = inter.agree(&mut flag);
        let remote: u32 = ranks_in(world, inter.targets()).iter().map(|rank| 1 << rank).sum();
        assert!(!flag & !remote == 0 && (outcome.is_err() || !flag == remote));
        let shrunk = inter.shrink().unwrap().map(|shrunk| {
            has_succeeded(&shrunk, &shrunk.run(&Collective::Barrier));
            let mut sides = [shrunk.group(), shrunk.targets()].map(|group| ranks_in(world, group));
            sides.rotate_left(me as usize % 2);
            sides
        });
        (has_succeeded(&inter, &outcome), shrunk)
    });
}

/// Each rank waits for what never comes: a message, a receiver, or the others in a barrier.
fn wait_in_vain(comm: &Comm) -> ferrule_core::Result<()> {
    let (me, mut data) = (comm.rank().index(), pattern(0, 20_000));
    let next = Rank::at((me + 1) % comm.size());
    match me % 4 {
        0 => comm.recv(&words(&mut data), Source::Rank(next), Some(Tag(1)))?.into_result().map(drop),
        1 => comm.send(&words(&mut data), Some(next), Tag(2), Mode::Synchronous),
        2 => comm.run(&Collective::Barrier),
        _ => comm.probe(Source::Any, Some(Tag(3)), true).map(drop),
    }
}

#[test]
fn revoke() {
    kill_prepared(
        |world| world.dup().unwrap(),
        |world, comm, seed| {
            let first = Rank::at(seed as usize % comm.size());
            if comm.rank() == first {
                comm.revoke().unwrap();
            }
            // Whoever learns of a death from a call revokes too, unless that cannot have been the first one's.
            while wait_in_vain(&comm).unwrap_err().class() != Class::Revoked {
                if ranks_in(world, &comm.failed()).contains(&first.index()) {
                    comm.revoke().unwrap();
                }
                compute();
            }
            assert_eq!(comm.send(&Buffer::empty(), None, Tag(0), Mode::Standard).unwrap_err().class(), Class::Revoked);
        },
    );
}

#[test]
fn the_world_can_be_revoked_shrunk_and_finalized_in_a_job_that_outlives_nobody() {
    for setup in SEEDS.flat_map(|seed| Setup::both_ways(seed, 6)) {
        setup.run(|world, me| {
            if me == 4 {
                (0..5).for_each(|_| compute());
                world.revoke().unwrap();
            }
            assert_eq!(wait_in_vain(world).unwrap_err().class(), Class::Revoked);
            let shrunk = world.shrink().unwrap().unwrap();
            assert_eq!((shrunk.size(), shrunk.is_revoked(), shrunk.run(&Collective::Barrier)), (6, false, Ok(())));
        });
    }
}

#[test]
fn with_no_death_an_agreement_takes_two_passes_through_a_tree() {
    for ranks in [2u32, 16, 64] {
        let network = Config { lockstep: true, ..Config::default() };
        let setup = Setup { network, outlives_ranks: true, ..Setup::new(0, ranks) };
        let counts = setup.run_without_finalize(|world, _| {
            world.agree(&mut 0).unwrap();
            let counts = [counter(world, "rounds"), counter(world, "frames")];
            world.runtime().finalize(world).map(|()| counts).unwrap()
        });
        assert_eq!(counts.iter().map(|it| it[0]).max(), Some(2 * u64::from(ranks.ilog2())));
        assert_eq!(counts.iter().map(|it| it[1]).sum::<u64>(), 2 * u64::from(ranks - 1));
    }
}

#[test]
fn making_communicators() {
    kill_in(|world, seed| {
        let me = world.rank().0;
        let made = match seed % 4 {
            0 => world.dup(),
            1 => world.split(Some(me % 2), 0).map(Option::unwrap),
            2 => world.idup().and_then(|(comm, request)| world.runtime().wait(request)?.into_result().map(|_| comm)),
            _ => Comm::from_group(world.runtime(), world.group(), "name", None),
        };
        if has_succeeded(world, &made) {
            // Where it has failed at a rank that lives, a member of the whole is dead, but perhaps none of this part.
            made.iter()
                .filter(|_| seed % 4 != 1)
                .for_each(|comm| _ = has_succeeded(comm, &comm.run(&Collective::Barrier)));
        }
    });
}

#[test]
fn joining_and_merging_groups() {
    kill_prepared(
        |world| world.split(Some(world.rank().0 % 2), 0).unwrap().unwrap(),
        |world, half, _| {
            let inter = half.create_inter(Rank(0), Some((world, Rank(1 - world.rank().0 % 2))), Tag(0));
            let merged = inter.and_then(|inter| inter.merge(false));
            assert!(merged.map_or_else(|error| error.class() == Class::ProcFailed, |it| it.size() == world.size()));
        },
    );
}

#[test]
fn ranks_that_do_not_need_the_dead_one_make_a_communicator() {
    for setup in jobs_of(5) {
        let sizes = setup.run(|world, me| {
            die_if(me == 2);
            assert!(!has_succeeded(world, &world.run(&Collective::Barrier)));
            let living = world.group().exclude(&[Rank(2)]).unwrap();
            let comm = world.create_group(&living, Tag(0)).unwrap().unwrap();
            comm.run(&Collective::Barrier).map(|()| comm.size())
        });
        assert_eq!(sizes, [Ok(4), Ok(4), Ok(4), Ok(4)]);
    }
}

#[test]
fn a_freed_communicator_stops_neither_an_agreement_nor_a_revocation() {
    for setup in SEEDS.flat_map(|seed| Setup::both_ways(seed, 8)) {
        setup.run(|world, me| {
            let agreeing = world.dup().unwrap().start_agreement(3, |flag| assert_eq!(flag, 3)).unwrap();
            assert_eq!(world.runtime().wait(agreeing).unwrap().error, None);
            let comm = Some(world.dup().unwrap()).filter(|_| me == 0 || me == 7);
            world.run(&Collective::Barrier).unwrap();
            comm.iter().filter(|_| me == 0).for_each(|comm| comm.revoke().unwrap());
            comm.inspect(|comm| assert_eq!(wait_in_vain(comm).unwrap_err().class(), Class::Revoked));
        });
    }
}
