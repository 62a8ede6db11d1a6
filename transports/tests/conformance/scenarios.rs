//! What every transport must do.

use std::sync::atomic::Ordering::SeqCst;

use ferrule_transports::{Access, Bulk, Error, Kind, MIN_SLOT, Peer, Token, Transport};

use crate::rank::{Rank, span, stream};

/// The other ranks, or the rank itself if it is alone.
fn others<T>(rank: &Rank<T>) -> Vec<usize> {
    (0..rank.size).filter(|&other| other != rank.me || rank.size == 1).collect()
}

pub(crate) fn frames_of_every_length_arrive_in_order<T: Transport>(rank: &mut Rank<T>) {
    let around_powers = (8..19).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let lengths: Vec<usize> = (1..=140).chain(around_powers).collect();
    for &len in &lengths {
        others(rank).into_iter().for_each(|to| rank.send(to, len));
    }
    for from in others(rank) {
        rank.receive(from, lengths.iter().sum());
    }
    rank.barrier();
    for from in others(rank) {
        assert_eq!(rank.inbox.frames[from], rank.shared.frames.lock().unwrap()[&(from, rank.me)]);
    }
}

pub(crate) fn both_sides_may_start_at_once<T: Transport>(rank: &mut Rank<T>) {
    rank.barrier();
    for round in 1..=5 {
        others(rank).into_iter().for_each(|to| rank.send(to, 8));
        others(rank).into_iter().for_each(|from| rank.receive(from, 8 * round));
    }
    rank.barrier();
}

pub(crate) fn a_receiver_need_not_connect<T: Transport>(rank: &mut Rank<T>) {
    if rank.me == 0 {
        // Enough frames to need whatever a transport sends back by itself.
        (0..300).for_each(|_| rank.send(1, 10));
        rank.receive(1, 1);
    } else {
        rank.receive(0, 3000);
        rank.send(0, 1);
    }
    rank.barrier();
}

pub(crate) fn a_deaf_peer_leaves_room_for_others<T: Transport>(rank: &mut Rank<T>) {
    others(rank).into_iter().for_each(|to| rank.send(to, 1));
    others(rank).into_iter().for_each(|from| rank.receive(from, 1));
    rank.barrier();
    match rank.me {
        0 => {
            let mut refusals = 0;
            rank.poll_until(|rank| rank.shared.signal.load(SeqCst) == 1);
            while refusals < 20 {
                refusals = if rank.try_send(1, 1 << 16).is_some() { 0 } else { refusals + 1 };
                assert!(*rank.sent(1) < 1 << 28, "nothing limits what waits for a peer");
                rank.try_poll().unwrap();
            }
            rank.send(2, 1 << 20);
            rank.receive(2, 2);
            let total = *rank.sent(1) + 1;
            rank.shared.signal.store(total, SeqCst);
            // Room after a refusal ends a sleep.
            rank.send(1, 1);
        }
        1 => {
            rank.shared.signal.store(1, SeqCst);
            while rank.shared.signal.load(SeqCst) == 1 {
                rank.compute();
            }
            let total = rank.shared.signal.load(SeqCst);
            rank.receive(0, total);
        }
        _ => {
            rank.receive(0, 1 + (1 << 20));
            rank.send(0, 1);
        }
    }
    rank.barrier();
}

pub(crate) fn a_sleeper_is_woken<T: Transport>(rank: &mut Rank<T>) {
    let other = 1 - rank.me;
    for round in 1..=60 {
        if rank.me == 1 {
            rank.receive(other, round);
        }
        (0..round % 4).for_each(|_| rank.compute());
        rank.send(other, 1);
        if rank.me == 0 {
            rank.receive(other, round);
        }
    }
    rank.barrier();
}

/// Ranks 0 and 1 talk for a while without sleeping, which lets a transport stop watching for wake-ups. Then they sleep,
/// fill the link, or hear from new peers.
pub(crate) fn nothing_is_missed_after_a_long_spin<T: Transport>(rank: &mut Rank<T>) {
    let (other, mut total) = (rank.me ^ 1, 0);
    for (len, is_joined) in [(1, false), (6 << 20, false), (1, true)] {
        for turn in 0..if rank.me < 2 { 200 } else { 0 } {
            if turn % 2 == rank.me {
                rank.poll_until(|rank| rank.try_send(other, 1).is_some());
            } else {
                total += 1;
                rank.poll_until(|rank| rank.inbox.received[other] >= total);
            }
        }
        rank.barrier();
        match rank.me {
            0 if is_joined => (2..4).for_each(|newcomer| {
                rank.poll_until(|rank| rank.inbox.received[newcomer] == 1);
                rank.send(newcomer, 1);
            }),
            2.. if is_joined => {
                rank.send(0, 1);
                rank.receive(0, 1);
            }
            _ => {}
        }
        if rank.me < 2 {
            total += len;
            (0..3 * rank.me).for_each(|_| rank.compute());
            rank.send(other, len);
            rank.receive(other, total);
        }
        rank.barrier();
    }
}

pub(crate) fn bulk_bodies_keep_their_place<T: Transport>(rank: &mut Rank<T>) {
    let (other, bulk) = (1 - rank.me, rank.transport().capabilities().bulk);
    if bulk == Bulk::Never {
        return;
    }
    // One rank takes bodies in place, in awkward pieces, and the other as frames.
    rank.inbox.landing = vec![0; 70_001 * rank.me];
    let lengths = [1, 100, 5000, 70_000, 3 << 20, 17, 1 << 16];
    let mut bodies = Vec::new();
    for (number, len) in lengths.into_iter().enumerate() {
        let (at, head_len) = (*rank.sent(other), if number % 2 == 0 { MIN_SLOT } else { 24 });
        let (head, mut body) = (stream(rank.me, at, head_len), stream(rank.me, at + head_len, len));
        let memory = rank.transport().remote_memory().filter(|_| bulk == Bulk::Registered);
        let region = memory.map(|memory| memory.register(span(&mut body), Access::Source, None).unwrap());
        let (to, token) = (Peer(other as u32), Token(number as u64));
        rank.sleep_until(|rank| rank.transport().send_bulk(to, &head, span(&mut body), region, token));
        *rank.sent(other) += head_len + len;
        rank.send(other, 9);
        bodies.push((body, region));
    }
    for count in 0..bodies.len() {
        rank.sleep_until(|rank| rank.inbox.completed.len() > count);
        // The memory is ours again, so this must not show at the other end.
        let (body, region) = &mut bodies[rank.inbox.completed[count].0 as usize];
        assert!(!body.is_empty(), "a token completes twice");
        body.fill(0);
        region.iter().for_each(|&region| rank.transport().remote_memory().unwrap().deregister(region));
        body.clear();
    }
    let total = *rank.sent(other);
    rank.receive(other, total);
    rank.barrier();
}

pub(crate) fn remote_memory_is_read_and_written<T: Transport>(rank: &mut Rank<T>) {
    // More than soft-RoCE takes in one work request.
    const LEN: usize = (9 << 20) + 5;
    const SMALL: usize = 300;
    let mut bytes = if rank.me == 1 { stream(1, 0, LEN) } else { vec![0; LEN] };
    let Some(memory) = rank.transport().remote_memory() else { return };
    let whole = span(&mut bytes);
    let region = memory.register(whole, Access::Window, None).unwrap();
    let exposed = memory.expose(region, whole.part(1, LEN - 1), None);
    if rank.me == 1 {
        *rank.shared.exposed.lock().unwrap() = Some(exposed);
    }
    rank.barrier();
    if rank.me == 0 {
        rank.sent(1);
        let remote = rank.shared.exposed.lock().unwrap().unwrap();
        // With no region, the bytes go through the transport's buffers.
        for (region, len) in [(None, 1), (None, 700_001), (Some(region), LEN - 1)] {
            rank.inbox.completed.clear();
            let memory = rank.transport().remote_memory().unwrap();
            memory.get(Peer(1), &remote, whole.part(0, len), region, Token(u64::MAX));
            rank.sleep_until(|rank| rank.inbox.completed == [Token(u64::MAX)]);
            assert!(bytes[..len] == stream(1, 1, len) && bytes[len] == 0);
        }

        // More at once than a send queue holds.
        bytes[..3 * SMALL].copy_from_slice(&stream(0, 0, 3 * SMALL));
        let memory = rank.transport().remote_memory().unwrap();
        for i in 0..SMALL {
            let (part, region) = (whole.part(3 * i, 3), Some(region).filter(|_| i % 2 == 0));
            memory.put(Peer(1), &remote.offset(3 * i), part, region, Token(i as u64));
            if region.is_none() {
                // The put has been copied, so this must not show at the other end.
                bytes[3 * i] ^= 0xff;
            }
        }
        rank.sleep_until(|rank| rank.inbox.completed.len() == 1 + SMALL);
        rank.inbox.completed.sort_by_key(|token| token.0);
        assert!((0..SMALL).all(|i| rank.inbox.completed[i] == Token(i as u64)));
    }
    rank.barrier();
    if rank.me == 1 {
        assert!(
            bytes == [stream(1, 0, 1), stream(0, 0, 3 * SMALL), stream(1, 1 + 3 * SMALL, LEN - 1 - 3 * SMALL)].concat()
        );
    }
    rank.transport().remote_memory().unwrap().deregister(region);
}

pub(crate) fn frames_sent_before_closing_arrive<T: Transport>(rank: &mut Rank<T>) {
    if rank.me == 0 {
        (0..20).for_each(|_| rank.send(1, 500));
        rank.close();
        rank.shared.signal.store(1, SeqCst);
    } else {
        rank.receive(0, 10_000);
        // A peer that has taken leave is not lost, even if something is still sent to it.
        rank.poll_until(|rank| rank.shared.signal.load(SeqCst) == 1);
        for _ in 0..20 {
            rank.try_poll().unwrap();
            rank.compute();
        }
        if rank.transport().kind() != Kind::Shm {
            rank.try_send(0, 1);
        }
        (0..20).for_each(|_| _ = rank.try_poll().unwrap());
    }
}

/// For the transports that can tell.
pub(crate) fn a_vanished_peer_is_reported<T: Transport>(rank: &mut Rank<T>) {
    both_sides_may_start_at_once(rank);
    if rank.me == 0 {
        while rank.shared.signal.load(SeqCst) == 0 {
            rank.compute();
        }
        return rank.vanish();
    }
    rank.shared.signal.store(1, SeqCst);
    let error = loop {
        rank.try_send(0, 1);
        match rank.try_poll() {
            Ok(_) => rank.compute(),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Lost { peer: Peer(0), .. }), "{error}");
}
