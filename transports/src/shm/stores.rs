//! How a message is copied into a chunk that another core has last read: through the cache, or past it.
//!
//! Between cores that share a cache, ordinary stores win. Between cores that do not, each line must first be taken from
//! the reader's cache and then fetched from the writer's, and going by way of memory is about three times as fast. A
//! virtual machine hides which is the case and changes it as it runs, so a sender now and then times both.

use std::time::Instant;

use crate::copy_uncached;

/// Copies between two trials.
const PERIOD: u32 = 512;
/// Copies timed in each way. The fastest counts, since any may be interrupted.
const SAMPLES: u32 = 4;
/// Going past the cache also slows the reader, which the sender cannot time, so it must win by this much.
const MARGIN: f32 = 3.0;

/// One sender's choice for one receiver.
#[derive(Default)]
pub(super) struct Stores {
    streams: bool,
    copies: u32,
    /// The best bytes a second in this trial: through the cache, and past it.
    rates: [f32; 2],
}

impl Stores {
    pub(super) fn copy(&mut self, from: &[u8], to: &mut [u8]) {
        // A trial ends the period, so that a pair that says little is never timed.
        self.copies = (self.copies + 1) % PERIOD;
        let Some(sample) = self.copies.checked_sub(PERIOD - 2 * SAMPLES) else { return copy(self.streams, from, to) };
        let (streams, start) = (self.streams == (sample < SAMPLES), Instant::now());
        copy(streams, from, to);
        let rate = &mut self.rates[usize::from(streams)];
        *rate = rate.max(from.len() as f32 / start.elapsed().as_secs_f32());
        if sample + 1 == 2 * SAMPLES {
            let [cached, streamed] = std::mem::take(&mut self.rates);
            self.streams = streamed > cached * MARGIN;
        }
    }
}

fn copy(streams: bool, from: &[u8], to: &mut [u8]) {
    if streams { copy_uncached(from, to) } else { to.copy_from_slice(from) }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn both_ways_copy_exactly_at_any_alignment() {
        let (from, mut stores): (Vec<u8>, _) = ((1..=255).collect(), Stores::default());
        for (start, len) in (0..40).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut streamed, mut chosen) = ([0; 256], [0; 256]);
            copy(true, &from[..len], &mut streamed[start..][..len]);
            stores.copy(&from[..len], &mut chosen[start..][..len]);
            let expected = [&vec![0; start][..], &from[..len], &vec![0; 256 - start - len]].concat();
            assert!(streamed[..] == expected && chosen[..] == expected);
        }
    }
}
