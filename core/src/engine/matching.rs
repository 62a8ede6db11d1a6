//! Matches messages with receives in MPI's order, in constant time with or without wildcards.
//!
//! A pattern has one of four shapes, by which of source and tag are wildcards. Receives are queued under their
//! pattern, and a message looks under each shape in use for the oldest. Messages are queued under each shape that a
//! receive has ever asked with, so a program without wildcards keeps one index.

use super::queues::Queues;
use crate::envelope::Envelope;

const SHAPES: usize = 4;
const EXACT: usize = 0;

#[inline(always)]
fn shape(pattern: Envelope) -> usize {
    usize::from(pattern.raw_source() == Envelope::ANY) | usize::from(pattern.raw_tag() == Envelope::ANY) << 1
}

/// The pattern of `shape` that accepts `message`.
fn widen(message: Envelope, shape: usize) -> Envelope {
    let any = |bit: usize, value| if shape & bit == 0 { value } else { Envelope::ANY };
    Envelope::of(message.context, any(1, message.raw_source()), any(2, message.raw_tag()))
}

/// Receives that wait for a message, by their request's index.
#[derive(Default)]
pub(super) struct Posted {
    queues: Queues,
    /// How many have wildcards.
    wild: usize,
    clock: u64,
}

impl Posted {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Envelope, receive: u32) {
        self.wild += usize::from(shape(pattern) != EXACT);
        self.clock += 1;
        self.queues.push(pattern, receive, self.clock);
    }

    /// Takes the oldest receive that accepts `message`.
    #[inline(always)]
    pub(super) fn take(&mut self, message: Envelope) -> Option<u32> {
        if self.wild == 0 { self.queues.pop(message) } else { self.take_wild(message) }
    }

    #[inline(never)]
    fn take_wild(&mut self, message: Envelope) -> Option<u32> {
        let patterns = (0..SHAPES).map(|shape| widen(message, shape));
        let candidates = patterns.filter_map(|pattern| Some((pattern, self.queues.first(pattern)?)));
        let (pattern, (receive, _)) = candidates.min_by_key(|&(_, (_, stamp))| stamp)?;
        self.withdraw(pattern, receive);
        Some(receive)
    }

    pub(super) fn withdraw(&mut self, pattern: Envelope, receive: u32) {
        self.wild -= usize::from(shape(pattern) != EXACT);
        self.queues.remove(pattern, receive);
    }
}

/// Messages that wait for a receive, by their index among the arrivals.
#[derive(Default)]
pub(super) struct Waiting {
    exact: Queues,
    /// For each shape after the exact one, once it has been asked with.
    wild: [Option<Queues>; SHAPES - 1],
    clock: u64,
}

impl Waiting {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    fn indexes(&mut self) -> impl Iterator<Item = (usize, &mut Queues)> {
        let wild = (1..).zip(&mut self.wild).filter_map(|(shape, index)| Some((shape, index.as_mut()?)));
        [(EXACT, &mut self.exact)].into_iter().chain(wild)
    }

    pub(super) fn add(&mut self, message: Envelope, arrival: u32) {
        self.clock += 1;
        let stamp = self.clock;
        self.indexes().for_each(|(shape, index)| index.push(widen(message, shape), arrival, stamp));
    }

    pub(super) fn remove(&mut self, message: Envelope, arrival: u32) {
        self.indexes().for_each(|(shape, index)| index.remove(widen(message, shape), arrival));
    }

    /// The oldest message that `pattern` accepts.
    pub(super) fn find(&mut self, pattern: Envelope) -> Option<u32> {
        let index = match shape(pattern) {
            EXACT => &self.exact,
            shape => self.wild[shape - 1].get_or_insert_with(|| {
                let (mut index, mut messages) = (Queues::default(), self.exact.all().collect::<Vec<_>>());
                messages.sort_unstable_by_key(|&(stamp, ..)| stamp);
                messages.into_iter().for_each(|(stamp, key, arrival)| index.push(widen(key, shape), arrival, stamp));
                index
            }),
        };
        index.first(pattern).map(|(arrival, _)| arrival)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::envelope::Context;

    fn accepts(pattern: Envelope, message: Envelope) -> bool {
        widen(message, shape(pattern)) == pattern
    }

    fn take_first(list: &mut Vec<(Envelope, u32)>, fits: impl Fn(Envelope) -> bool) -> Option<u32> {
        list.iter().position(|&(envelope, _)| fits(envelope)).map(|at| list.remove(at).1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_two_plain_lists(steps in prop::collection::vec((0..5, 0..2u32, 0..3u32, 0..3u32, 0..6usize), 0..200)) {
            let (mut posted, mut unexpected) = (Posted::default(), Waiting::default());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            for (id, (action, context, source, tag, shape)) in (0..).zip(steps) {
                let message = Envelope::of(Context(context), source, tag);
                let pattern = widen(message, shape.saturating_sub(2));
                if action < 2 {
                    let receive = posted.take(message);
                    prop_assert_eq!(receive, take_first(&mut receives, |pattern| accepts(pattern, message)));
                    if receive.is_none() {
                        unexpected.add(message, id);
                        messages.push((message, id));
                    }
                } else if action < 4 {
                    let expected = messages.iter().position(|&(message, _)| accepts(pattern, message));
                    prop_assert_eq!(unexpected.find(pattern), expected.map(|at| messages[at].1));
                    if let Some((message, arrival)) = expected.map(|at| messages.remove(at)) {
                        unexpected.remove(message, arrival);
                    } else {
                        posted.post(pattern, id);
                        receives.push((pattern, id));
                    }
                } else if !receives.is_empty() {
                    let (pattern, receive) = receives.remove(id as usize % receives.len());
                    posted.withdraw(pattern, receive);
                }
                prop_assert_eq!((posted.is_empty(), unexpected.is_empty()), (receives.is_empty(), messages.is_empty()));
            }
        }
    }
}
