//! What the simulation promises beyond being a transport.

use std::sync::Mutex;

use ferrule_transports::sim::Config;
use ferrule_transports::{Error, Peer};

use crate::rank::{simulated, simulated_with};
use crate::scenarios;

#[test]
fn a_seed_decides_the_whole_run() {
    let trace = |seed| {
        let events = Mutex::new(Vec::new());
        simulated_with(seed, 8, Config::seeded(seed), |rank| {
            for round in 1..=10 {
                rank.send((rank.me + 1) % 8, 1000);
                rank.receive((rank.me + 7) % 8, 1000 * round);
                events.lock().unwrap().push((rank.me, rank.inbox.frames.concat().len()));
            }
        });
        events.into_inner().unwrap()
    };
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}

#[test]
fn it_counts_the_connections_and_rounds_of_a_thousand_ranks() {
    let counts = simulated_with(1, 1024, Config::default(), |rank| {
        for partner in (0..10).map(|bit| rank.me ^ 1 << bit).collect::<Vec<_>>() {
            rank.send(partner, 8);
            rank.receive(partner, 8);
        }
        (rank.counter("connections"), rank.counter("frames"), rank.counter("rounds"))
    });
    assert!(counts.iter().all(|&(connections, frames, rounds)| connections == 10 && frames == 10 && rounds >= 10));
}

#[test]
#[should_panic(expected = "stands still")]
fn a_deadlock_panics() {
    simulated(1, 4, |rank| rank.receive((rank.me + 1) % 4, 1));
}

#[test]
fn a_vanished_peer_is_reported() {
    simulated(1, 2, scenarios::a_vanished_peer_is_reported);
}

#[test]
fn a_failing_link_is_reported_at_both_ends() {
    simulated_with(1, 2, Config { failing_frame: Some(3), ..Config::default() }, |rank| {
        let other = 1 - rank.me;
        (0..4).for_each(|_| _ = rank.try_send(other, 1).unwrap());
        let error = std::iter::repeat_with(|| rank.try_poll()).find_map(Result::err).unwrap();
        assert!(matches!(error, Error::Lost { peer, .. } if peer == Peer(other as u32)));
        assert!(rank.inbox.received[other] <= 3);
    });
}
