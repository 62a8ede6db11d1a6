//! Windows and files.

use ferrule_core::{
    Builtin, Class, Comm, Info, Lock, Op, Operation, Position, Rank, Result, TargetBuffer, Transfer, Window,
};

use super::{die_if, jobs_of, kill_in, kill_prepared};
use crate::files::Scratch;
use crate::job::{WORD, pattern, words};

const LEN: usize = 3000;

/// A window of the library's memory or of the program's, which lasts as long as a slow rank may use it.
fn window(world: &Comm, is_lent: bool) -> Result<Window> {
    let lend = || Window::create(world, words(vec![0; LEN].leak()).span().unwrap(), 8, &Info::new());
    if is_lent { lend() } else { Window::allocate(world, 8 * LEN, 8, &Info::new()) }
}

fn at(rank: usize, count: usize) -> TargetBuffer<'static> {
    static TYPE: ferrule_core::Datatype = WORD;
    TargetBuffer { rank: Some(Rank::at(rank)), displacement: 0, count, datatype: &TYPE }
}

fn is_fine<T>(outcome: Result<T>) -> bool {
    outcome.inspect_err(|error| assert_eq!(error.class(), Class::ProcFailed, "{error}")).is_ok()
}

#[test]
fn making_fencing_and_freeing() {
    kill_in(|world, seed| {
        let (me, len) = (world.rank().index(), [1, LEN][seed as usize / 4 % 2]);
        let (next, mut sent, mut got) = ((me + 1) % world.size(), pattern(me + 1, len), vec![0; len]);
        let Ok(window) = window(world, seed % 4 < 2) else { return };
        let mut has_succeeded = is_fine(window.fence(true));
        for (operation, opens) in [(Operation::Put(&words(&mut sent)), true), (Operation::Get(&words(&mut got)), false)]
        {
            window.access(operation, at(next, len)).unwrap();
            has_succeeded &= is_fine(window.fence(opens));
        }
        assert!(!has_succeeded || got == sent);
        is_fine(window.free());
    });
}

#[test]
fn locks_and_epochs() {
    kill_prepared(
        |world| window(world, world.size() % 2 == 0).unwrap(),
        |world, window, seed| {
            let (sum, len) = (Op::predefined(Builtin::Sum), [1, LEN][seed as usize / 2 % 2]);
            let (mut ones, mut old) = (vec![1; len], vec![0; len]);
            let (origin, result) = (words(&mut ones), words(&mut old));
            let add = Operation::Accumulate { origin: &origin, op: &sum, result: Some(&result) };
            for rank in [0, world.size() - 1] {
                if is_fine(window.lock(Some(Rank::at(rank)), Lock::Exclusive, false)) {
                    window.access(add, at(rank, len)).unwrap();
                    is_fine(window.unlock(Some(Rank::at(rank))));
                }
            }
            window.lock_all(false).unwrap();
            let request = window.access_with_request(add, at(seed as usize % world.size(), len)).unwrap();
            is_fine(world.runtime().wait(request).unwrap().into_result());
            is_fine(window.unlock_all());

            window.post(world.group()).unwrap();
            if is_fine(window.start(world.group())) {
                window.access(add, at(0, len)).unwrap();
                is_fine(window.complete());
            }
            is_fine(window.wait(true));
            is_fine(window.free());
        },
    );
}

#[test]
fn a_lock_fails_only_if_the_dead_rank_has_held_one() {
    for (turn, setup) in jobs_of(4).enumerate() {
        let (holds, keeper) = (turn % 4 < 2, Some(Rank(0)));
        let outcomes = setup.run(|world, me| {
            let window = window(world, false).unwrap();
            if me == 3 && holds {
                window.lock(keeper, Lock::Exclusive, false).unwrap();
            }
            let _ = world.agree(&mut 0);
            die_if(me == 3);
            while world.failed().size() == 0 {}
            let outcome = (0..3)
                .try_for_each(|_| window.lock(keeper, Lock::Exclusive, false).and_then(|()| window.unlock(keeper)));
            assert!(!is_fine(window.lock(Some(Rank(3)), Lock::Shared, false)) && !is_fine(window.free()));
            is_fine(outcome)
        });
        assert_eq!(outcomes, [!holds; 3]);
    }
}

#[test]
fn files() {
    let scratch = Scratch::holding("losses", &[]);
    kill_in(|world, seed| {
        let places: Vec<_> = (0..600).map(|turn| turn * world.size() + world.rank().index()).collect();
        let hints =
            [("romio_cb_read", "enable"), ("romio_cb_write", "enable"), ("cb_buffer_size", "8192"), ("cb_nodes", "2")];
        let Ok(file) = scratch.try_open(world, &hints, &places) else { return };
        let (mut written, mut read) = (pattern(world.rank().index() + seed as usize, 600), vec![0; 600]);
        let access = |data: &mut [u64], writing| {
            is_fine(file.transfer(Transfer {
                data: &words(data),
                position: Position::Explicit(0),
                writing,
                collective: true,
            }))
        };
        assert!(!(access(&mut written, true) & access(&mut read, false)) || read == written);
        is_fine(file.close());
    });
}
