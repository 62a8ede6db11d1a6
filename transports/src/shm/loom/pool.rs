//! The chunk pool, with one chunk for each of two members.

use std::ptr::NonNull;

use loom::sync::{Arc, mpsc};
use loom::thread;

use super::{Watched, model};
use crate::shm::atomics::AtomicBool;
use crate::shm::pool::{CHUNK, Pool, Reference};

/// A flag, and the rest of its chunk.
#[repr(C)]
struct Chunk(AtomicBool, [u8; CHUNK - size_of::<AtomicBool>()]);

/// Runs a `sender` and a `receiver`. The first has written a frame in its chunk, and the second has read and freed it.
fn after_one_frame(sender: fn(&mut Pool) -> Option<u32>, receiver: fn(&mut Pool) -> Option<u32>) {
    model(move || {
        let mut chunks = Vec::with_capacity(2);
        chunks.resize_with(2, || Chunk(AtomicBool::new(false), [0; CHUNK - size_of::<AtomicBool>()]));
        // SAFETY: these are two chunks, which outlive the pools.
        let [mut ours, mut theirs] = [0, 1].map(|me| unsafe { Pool::new(NonNull::from(&chunks[..]).cast(), 1, 2, me) });
        let (frames, (announce, ring)) = (Arc::new(Watched::new(2)), mpsc::channel());
        let shared = frames.clone();
        let other = thread::spawn(move || {
            let chunk = ring.recv().unwrap();
            assert_eq!(shared.read(chunk as usize), 1);
            theirs.release(Reference::new(chunk, 0, 8));
            receiver(&mut theirs).inspect(|&chunk| shared.write(chunk as usize, 2))
        });
        let chunk = ours.claim_cold(8).unwrap();
        frames.write(chunk as usize, 1);
        announce.send(chunk).unwrap();
        let again = sender(&mut ours).inspect(|&chunk| frames.write(chunk as usize, 3));
        let answer = other.join().unwrap();
        assert_ne!(again.is_some(), answer.is_some(), "exactly one has the chunk");
    });
}

#[test]
fn a_freed_chunk_goes_to_its_reader_or_to_its_home_but_not_to_both() {
    after_one_frame(|pool| pool.claim_cold(8), Pool::claim_warm);
}

#[test]
fn a_chunk_is_written_again_only_after_it_has_been_read() {
    let claim_once_free = |pool: &mut Pool| loop {
        match pool.claim_cold(8) {
            None => thread::yield_now(),
            claimed => return claimed,
        }
    };
    after_one_frame(claim_once_free, |_| None);
}
