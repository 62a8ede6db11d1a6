//! The ring and the sleep protocol.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, Mutex};
use loom::thread;

use super::model;
use crate::shm::atomics::{AtomicU32, AtomicU64, Ordering};
use crate::shm::attention::Attention;
use crate::shm::ring::{CELL, Cells, Consumer, Producer, WORD};

const COUNT: usize = 8;
const TWO_CELLS: usize = 2 * CELL - WORD;

/// Each cell's first word is an atomic, as in the segment, and the checker watches the rest for races.
struct Memory {
    words: Vec<AtomicU64>,
    rests: Vec<UnsafeCell<[u8; CELL - WORD]>>,
    consumed: AtomicU64,
    asleep: AtomicU32,
    watched: [AtomicU64; 1],
    /// Held by a waker from its store to its look at the flag.
    moment: Mutex<()>,
}

// SAFETY: the checker fails the test on any race for the cells.
unsafe impl Sync for Memory {}

impl Memory {
    fn new() -> Arc<Self> {
        let cells = 0..COUNT + COUNT / 4;
        Arc::new(Self {
            words: cells.clone().map(|_| AtomicU64::new(0)).collect(),
            rests: cells.map(|_| UnsafeCell::new([0; CELL - WORD])).collect(),
            consumed: AtomicU64::new(0),
            asleep: AtomicU32::new(0),
            watched: [AtomicU64::new(0)],
            moment: Mutex::new(()),
        })
    }

    fn attention(&self) -> Attention<'_> {
        Attention { asleep: &self.asleep, watched: &self.watched }
    }

    /// Runs a waker's steps, which have no fence between them and take less time than a nap.
    fn in_a_moment<R>(&self, steps: impl FnOnce() -> R) -> R {
        let _moment = self.moment.lock().unwrap();
        steps()
    }

    /// The checker has no clock. All that the protocol asks of a nap is that it outlasts any moment already begun.
    fn nap(&self) {
        drop(self.moment.lock().unwrap());
    }
}

impl Cells for Arc<Memory> {
    fn count(&self) -> usize {
        COUNT
    }

    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize % COUNT]
    }

    fn consumed(&self) -> &AtomicU64 {
        &self.consumed
    }

    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let (first, mut bytes) = (position as usize % COUNT, vec![0; (WORD + len).next_multiple_of(CELL)]);
        fill(&mut bytes[WORD..WORD + len]);
        for (cell, line) in (first..).zip(bytes.chunks(CELL)) {
            if cell != first {
                self.words[cell].store(u64::from_ne_bytes(line[..WORD].try_into().unwrap()), Ordering::Relaxed);
            }
            // SAFETY: the checker vouches for exclusive access.
            self.rests[cell].with_mut(|rest| unsafe { (*rest).copy_from_slice(&line[WORD..]) });
        }
    }

    unsafe fn read<R>(&self, position: u64, len: usize, read: impl FnOnce(&[u8]) -> R) -> R {
        let mut bytes = Vec::new();
        for cell in (position as usize % COUNT..).take((WORD + len).div_ceil(CELL)) {
            bytes.extend(self.words[cell].load(Ordering::Relaxed).to_ne_bytes());
            // SAFETY: the checker vouches that nobody writes.
            bytes.extend(self.rests[cell].with(|rest| unsafe { *rest }));
        }
        read(&bytes[WORD..WORD + len])
    }
}

/// Whether cells were given back, if there was a frame.
fn pop(consumer: &mut Consumer<Arc<Memory>>, read: impl FnOnce(&[u8])) -> Option<bool> {
    let found = consumer.announced()?;
    // SAFETY: the frame has just been found.
    unsafe { consumer.peek(found, |frame, _| read(frame)) };
    Some(consumer.advance(found))
}

/// Every word of it would announce an empty frame at position 9, the second lap of cell 1.
fn forged(len: usize) -> Vec<u8> {
    (10u64 << 17).to_ne_bytes().into_iter().cycle().take(len).collect()
}

#[test]
fn frames_arrive_whole_and_in_order_across_a_lap() {
    model(|| {
        let frames = [forged(TWO_CELLS), vec![1; TWO_CELLS], vec![2; 8], vec![3; TWO_CELLS], vec![4; 99], vec![5; 3]];
        let memory = Memory::new();
        let (mut producer, mut consumer) = (Producer::new(memory.clone()), Consumer::new(memory));
        let sent = frames.clone();
        let sender = thread::spawn(move || {
            for frame in sent {
                while !producer.push(frame.len(), false, |slot| slot.copy_from_slice(&frame)) {
                    thread::yield_now();
                }
            }
        });
        for frame in frames {
            while pop(&mut consumer, |received| assert_eq!(received, frame)).is_none() {
                thread::yield_now();
            }
        }
        sender.join().unwrap();
        assert!(!consumer.is_ready());
    });
}

/// Races a sender with a receiver that falls asleep, and checks that the frame is found or the doorbell rung.
fn send_to_a_sleeper(unwatching: bool, naps: bool) {
    model(move || {
        let memory = Memory::new();
        let (mut producer, consumer) = (Producer::new(memory.clone()), Consumer::new(memory.clone()));
        if unwatching {
            memory.attention().watch(0);
        }
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            theirs.in_a_moment(|| producer.push(1, false, |_| ()) && theirs.attention().announce(0))
        });
        if unwatching {
            memory.attention().unwatch(0);
        }
        memory.attention().fall_asleep();
        if naps {
            memory.nap();
        }
        // A ring in use is swept whether it is watched or not; a new one only if it is.
        let found = (unwatching || memory.attention().watched_in(0).count() == 1) && consumer.is_ready();
        let rang = sender.join().unwrap();
        assert!(found || rang, "the wake-up is lost");
    });
}

#[test]
fn a_sleeper_finds_the_frame_or_is_woken() {
    for unwatching in [false, true] {
        send_to_a_sleeper(unwatching, true);
    }
}

#[test]
#[should_panic = "the wake-up is lost"]
fn a_sleeper_that_skips_the_nap_can_miss_a_frame() {
    send_to_a_sleeper(false, false);
}

#[test]
fn a_stalled_sender_finds_room_or_is_woken() {
    model(|| {
        let memory = Memory::new();
        let (mut producer, mut consumer) = (Producer::new(memory.clone()), Consumer::new(memory.clone()));
        while producer.push(TWO_CELLS, false, |_| ()) {}
        let theirs = memory.clone();
        let receiver = thread::spawn(move || {
            theirs.in_a_moment(|| pop(&mut consumer, |_| ()).unwrap() && theirs.attention().claim_wakeup())
        });
        memory.attention().fall_asleep();
        memory.nap();
        let found = producer.refresh();
        let rang = receiver.join().unwrap();
        assert!(found || rang);
    });
}

#[test]
fn only_one_of_two_senders_rings() {
    model(|| {
        let memory = Memory::new();
        memory.attention().fall_asleep();
        let theirs = memory.clone();
        let other = thread::spawn(move || theirs.attention().announce(1));
        assert_ne!(memory.attention().announce(0), other.join().unwrap());
        assert_eq!(memory.attention().watched_in(0).collect::<Vec<_>>(), [0, 1]);
    });
}
