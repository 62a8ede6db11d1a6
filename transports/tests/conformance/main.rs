//! One suite for every transport: what the `Transport` and `RemoteMemory` contracts promise.
//!
//! The ranks are threads. The suites that need an RDMA device are ignored by default. `make test-adapter` runs them
//! on the model adapter, and `tests/cluster` on soft-RoCE.

mod parking;
mod rank;
mod scenarios;
mod strays;

use ferrule_transports::shm::{NodeHost, NodeMemory, Shm};
use ferrule_transports::tcp::{Scope, Tcp};
use ferrule_transports::{Local, Peer};
use rank::{on_threads, process};

/// Defines a test for each scenario. `$run` takes a number of ranks and the scenario.
macro_rules! suite {
    ($(#[$attribute:meta])* $name:ident, $run:expr) => {
        suite!(@each $name, [$(#[$attribute])*], $run,
            frames_of_every_length_arrive_in_order 3, both_sides_may_start_at_once 4, a_receiver_need_not_connect 2,
            a_deaf_peer_leaves_room_for_others 3, a_sleeper_is_woken 2, bulk_bodies_keep_their_place 2,
            remote_memory_is_read_and_written 2, nothing_is_missed_after_a_long_spin 4,
            frames_sent_before_closing_arrive 2);
    };
    (@each $name:ident, $attributes:tt, $run:expr, $($scenario:ident $ranks:literal),+) => {
        mod $name {
            use super::*;
            $(suite!(@test $attributes, $run, $scenario $ranks);)+
        }
    };
    (@test [$(#[$attribute:meta])*], $run:expr, $scenario:ident $ranks:literal) => {
        #[test]
        $(#[$attribute])*
        fn $scenario() {
            $run($ranks, scenarios::$scenario);
        }
    };
}

fn shared_memory(ranks: usize) -> Vec<Shm> {
    let members: Vec<_> = (0..ranks as u32).map(Peer).collect();
    let host = NodeHost::new(members.clone()).unwrap();
    let (handle, members) = (&host.handle(), &members);
    std::thread::scope(|scope| {
        let guests: Vec<_> =
            (1..ranks).map(|me| scope.spawn(move || NodeMemory::join(handle, members, me, || true))).collect();
        let memories = [host.share(|| true)].into_iter().chain(guests.into_iter().map(|guest| guest.join().unwrap()));
        memories.map(|memory| Shm::new(memory.unwrap(), Default::default())).collect()
    })
}

fn each<T>(ranks: usize, open: impl Fn(ferrule_transports::ProcessId) -> ferrule_transports::Result<T>) -> Vec<T> {
    (0..ranks).map(|rank| open(process(rank)).unwrap()).collect()
}

suite!(shm, |ranks, scenario| on_threads(shared_memory(ranks), scenario));
suite!(tcp, |ranks, scenario| on_threads(each(ranks, |me| Tcp::open(me, Scope::Loopback)), scenario));
suite!(tcp_with_two_sockets, |ranks, scenario| on_threads(parking::with_sockets(ranks, |_| 2), scenario));
#[cfg(feature = "sim")]
suite!(sim, |ranks, scenario| (0..8).for_each(|seed| rank::simulated(seed, ranks, scenario)));

#[test]
fn local_frames_of_every_length_arrive_in_order() {
    on_threads(vec![Local::new(Peer(0))], scenarios::frames_of_every_length_arrive_in_order);
}

#[test]
fn tcp_reports_a_peer_that_vanishes() {
    on_threads(each(2, |me| Tcp::open(me, Scope::Loopback)), scenarios::a_vanished_peer_is_reported);
}

#[test]
fn tcp_keeps_one_connection_a_pair() {
    for _ in 0..20 {
        on_threads(each(4, |me| Tcp::open(me, Scope::Loopback)), |rank| {
            scenarios::both_sides_may_start_at_once(rank);
            assert_eq!(rank.counter("connections"), 3);
        });
    }
}

#[cfg(feature = "sim")]
mod simulation;

#[cfg(feature = "verbs")]
fn over_verbs(ranks: usize) -> Vec<ferrule_transports::verbs::Verbs> {
    each(ranks, |me| {
        ferrule_transports::verbs::Verbs::open(me, Scope::Loopback, Default::default(), Default::default())
    })
}

/// Over a device if there is one, and otherwise over the `tcp` provider.
#[cfg(feature = "libfabric")]
fn over_libfabric(ranks: usize) -> Vec<ferrule_transports::libfabric::Libfabric> {
    use ferrule_transports::libfabric::{Libfabric, Providers};
    each(ranks, |me| Libfabric::open(me, Scope::Loopback, Providers::All, ranks, &[], Default::default()))
}

#[cfg(feature = "verbs")]
suite!(
    #[ignore = "needs an RDMA device"]
    verbs,
    |ranks, scenario| on_threads(over_verbs(ranks), scenario)
);
#[cfg(feature = "libfabric")]
suite!(libfabric, |ranks, scenario| on_threads(over_libfabric(ranks), scenario));
