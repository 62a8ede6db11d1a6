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

pub(super) fn accepts(pattern: Envelope, message: Envelope) -> bool {
    widen(message, shape(pattern)) == pattern
}

/// Receives that wait for a message, by their request's index.
#[derive(Default)]
pub(super) struct Posted {
    queues: Queues,
    /// How many have wildcards, and how many have each shape but the exact one.
    wild: usize,
    by_shape: [u32; SHAPES],
    clock: u64,
}

impl Posted {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Envelope, receive: u32) {
        if let shape @ 1.. = shape(pattern) {
            self.wild += 1;
            self.by_shape[shape] += 1;
        }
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
        // Mostly all receives have one shape, and there is nothing to compare.
        if let Some(shape) = self.by_shape.iter().position(|&count| count as usize == self.queues.len()) {
            let receive = self.queues.pop(widen(message, shape))?;
            (self.wild, self.by_shape[shape]) = (self.wild - 1, self.by_shape[shape] - 1);
            return Some(receive);
        }
        let patterns = (0..SHAPES).filter(|&it| it == EXACT || self.by_shape[it] > 0).map(|it| widen(message, it));
        let candidates = patterns.filter_map(|pattern| Some((pattern, self.queues.first(pattern)?)));
        let (pattern, (receive, _)) = candidates.min_by_key(|&(_, (_, stamp))| stamp)?;
        self.withdraw(pattern, receive);
        Some(receive)
    }

    #[inline]
    pub(super) fn withdraw(&mut self, pattern: Envelope, receive: u32) {
        if let shape @ 1.. = shape(pattern) {
            self.wild -= 1;
            self.by_shape[shape] -= 1;
        }
        self.queues.remove(pattern, receive);
    }
}

/// Messages that wait for a receive, by their index among the arrivals.
#[derive(Default)]
pub(super) struct Waiting {
    exact: Queues,
    /// An index for each other shape that has been asked with.
    wild: Vec<(usize, Queues)>,
    clock: u64,
}

impl Waiting {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    /// The indexes for patterns with wildcards, each with its shape.
    fn wild(&mut self) -> impl Iterator<Item = (usize, &mut Queues)> {
        self.wild.iter_mut().map(|(shape, index)| (*shape, index))
    }

    #[inline]
    pub(super) fn add(&mut self, message: Envelope, arrival: u32) {
        self.clock += 1;
        let stamp = self.clock;
        self.exact.push(message, arrival, stamp);
        self.wild().for_each(|(shape, index)| index.push(widen(message, shape), arrival, stamp));
    }

    #[inline]
    pub(super) fn remove(&mut self, message: Envelope, arrival: u32) {
        self.exact.remove(message, arrival);
        self.wild().for_each(|(shape, index)| index.remove(widen(message, shape), arrival));
    }

    /// The oldest message that `pattern` accepts.
    #[inline]
    pub(super) fn find(&mut self, pattern: Envelope) -> Option<u32> {
        let index = match shape(pattern) {
            _ if self.is_empty() => return None,
            EXACT => &self.exact,
            shape => {
                let known = self.wild.iter().position(|&(other, _)| other == shape);
                let place = known.unwrap_or_else(|| self.add_index(shape));
                &self.wild[place].1
            }
        };
        index.first(pattern).map(|(arrival, _)| arrival)
    }

    #[cold]
    fn add_index(&mut self, shape: usize) -> usize {
        let (mut index, mut messages) = (Queues::default(), self.exact.all().collect::<Vec<_>>());
        messages.sort_unstable_by_key(|&(stamp, ..)| stamp);
        messages.into_iter().for_each(|(stamp, key, arrival)| index.push(widen(key, shape), arrival, stamp));
        self.wild.push((shape, index));
        self.wild.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::envelope::Context;

    fn take_first(list: &mut Vec<(Envelope, u32)>, fits: impl Fn(Envelope) -> bool) -> Option<u32> {
        list.iter().position(|&(envelope, _)| fits(envelope)).map(|at| list.remove(at).1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_two_plain_lists(steps in prop::collection::vec((0..5, 0..2u32, 0..3u32, 0..6u32, 0..6usize), 0..200)) {
            let (mut posted, mut unexpected) = (Posted::default(), Waiting::default());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            for (id, (action, context, source, tag, shape)) in (0..).zip(steps) {
                // Tags that are 32 apart compete for one place in the table of queues.
                let message = Envelope::of(Context(context), source, tag / 2 + tag % 2 * 32);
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
