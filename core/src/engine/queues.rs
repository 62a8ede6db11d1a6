//! First-in, first-out queues of small integers, one queue for each envelope, with every operation in constant time.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::envelope::Envelope;

const NONE: u32 = u32::MAX;
const PLACES: usize = 32;

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

impl Ends {
    const EMPTY: Self = Self { first: NONE, last: NONE };
}

#[derive(Clone, Copy, Default)]
struct Link {
    previous: u32,
    next: u32,
    /// Orders the items of different queues.
    stamp: u64,
}

/// An item is in at most one queue.
pub(super) struct Queues {
    /// A queue lives at its envelope's place in this table if that is free, so that a few tags and sources at a time
    /// need no hashing. An envelope that has its place is not in the map.
    table: [(Envelope, Ends); PLACES],
    map: FxHashMap<Envelope, Ends>,
    links: Vec<Link>,
    /// How many items there are.
    len: usize,
}

impl Default for Queues {
    fn default() -> Self {
        let table = [(Envelope::EMPTY, Ends::EMPTY); PLACES];
        Self { table, map: FxHashMap::default(), links: Vec::new(), len: 0 }
    }
}

/// Envelopes that differ in only one part, and there by little, have different places.
#[inline(always)]
fn place(key: Envelope) -> usize {
    let mixed =
        key.raw_tag().wrapping_add(key.raw_source().wrapping_mul(9)).wrapping_add(key.context.0.wrapping_mul(3));
    mixed as usize % PLACES
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Envelope, item: u32, stamp: u64) {
        if item as usize >= self.links.len() {
            self.grow(item);
        }
        self.len += 1;
        let place = &mut self.table[place(key)];
        let ends = if place.0 == key { &mut place.1 } else { Self::make_room(place, &mut self.map, key) };
        let previous = std::mem::replace(&mut ends.last, item);
        match self.links.get_mut(previous as usize) {
            Some(link) => link.next = item,
            None => ends.first = item,
        }
        self.links[item as usize] = Link { previous, next: NONE, stamp };
    }

    #[cold]
    fn grow(&mut self, item: u32) {
        self.links.resize((item as usize + 1).next_power_of_two(), Link::default());
    }

    /// The queue of an envelope that does not have its `place`.
    #[inline(never)]
    fn make_room<'a>(
        place: &'a mut (Envelope, Ends),
        map: &'a mut FxHashMap<Envelope, Ends>,
        key: Envelope,
    ) -> &'a mut Ends {
        if place.1.first != NONE || map.contains_key(&key) {
            return map.entry(key).or_insert(Ends::EMPTY);
        }
        place.0 = key;
        &mut place.1
    }

    /// The oldest item under `key`, and its stamp.
    #[inline]
    pub(super) fn first(&self, key: Envelope) -> Option<(u32, u64)> {
        let (holder, ends) = &self.table[place(key)];
        let first = if *holder == key { ends.first } else { self.map.get(&key)?.first };
        self.links.get(first as usize).map(|link| (first, link.stamp))
    }

    /// Every item with its stamp and key, in no order.
    pub(super) fn all(&self) -> impl Iterator<Item = (u64, Envelope, u32)> {
        let queues = self.map.iter().map(|(&key, &ends)| (key, ends)).chain(self.table);
        queues.flat_map(move |(key, Ends { first, .. })| {
            let with_link = |item: u32| self.links.get(item as usize).map(|link| (item, link));
            let items = std::iter::successors(with_link(first), move |(_, link)| with_link(link.next));
            items.map(move |(item, link)| (link.stamp, key, item))
        })
    }

    /// Takes the oldest item under `key`.
    #[inline(always)]
    pub(super) fn pop(&mut self, key: Envelope) -> Option<u32> {
        let (holder, ends) = &mut self.table[place(key)];
        if *holder != key {
            return if self.map.is_empty() { None } else { self.take_from_map(key, None) };
        }
        let first = ends.first;
        let next = self.links.get(first as usize)?.next;
        (ends.first, self.len) = (next, self.len - 1);
        match self.links.get_mut(next as usize) {
            Some(link) => link.previous = NONE,
            None => ends.last = NONE,
        }
        Some(first)
    }

    /// Takes `item`, which is under `key`.
    #[inline]
    pub(super) fn remove(&mut self, key: Envelope, item: u32) {
        let (holder, ends) = &mut self.table[place(key)];
        if *holder == key {
            Self::unlink(&mut self.links, ends, item);
            self.len -= 1;
        } else {
            self.take_from_map(key, Some(item));
        }
    }

    #[inline(never)]
    fn take_from_map(&mut self, key: Envelope, item: Option<u32>) -> Option<u32> {
        let Entry::Occupied(mut entry) = self.map.entry(key) else { return None };
        let item = item.unwrap_or(entry.get().first);
        Self::unlink(&mut self.links, entry.get_mut(), item);
        self.len -= 1;
        if entry.get().first == NONE {
            entry.remove();
        }
        Some(item)
    }

    #[inline(always)]
    fn unlink(links: &mut [Link], ends: &mut Ends, item: u32) -> u32 {
        let Link { previous, next, .. } = links[item as usize];
        *links.get_mut(previous as usize).map_or(&mut ends.first, |link| &mut link.next) = next;
        *links.get_mut(next as usize).map_or(&mut ends.last, |link| &mut link.previous) = previous;
        item
    }
}
