//! What is kept for each peer that a process talks to.

use std::ops::{Index, IndexMut};

use crate::Peer;

/// The peers on a page.
const PAGE: usize = 64;

type Page<T> = [Option<Box<T>>; PAGE];

/// A sparse table that is read in two steps, with no hashing. A page of peers that have no entry costs one word.
pub struct Table<T>(Vec<Option<Box<Page<T>>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> Table<T> {
    /// The peer's entry, new if need be.
    #[inline]
    pub fn entry(&mut self, peer: Peer) -> &mut T {
        if self.get(peer).is_some() { &mut self[peer] } else { self.insert(peer) }
    }

    #[cold]
    fn insert(&mut self, peer: Peer) -> &mut T {
        let page = peer.index() / PAGE;
        if self.0.len() <= page {
            self.0.resize_with(page + 1, || None);
        }
        self.0[page].get_or_insert_with(|| Box::new([const { None }; PAGE]))[peer.index() % PAGE]
            .get_or_insert_default()
    }
}

impl<T> Table<T> {
    /// The peer's entry, if it has one.
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.0.get(peer.index() / PAGE)?.as_ref()?[peer.index() % PAGE].as_deref()
    }

    /// The same, to change.
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.0.get_mut(peer.index() / PAGE)?.as_mut()?[peer.index() % PAGE].as_deref_mut()
    }

    /// All entries, in the order of their peers.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        let pages = (0..).step_by(PAGE).zip(&self.0).filter_map(|(first, page)| Some((first, page.as_deref()?)));
        pages.flat_map(|(first, page)| (first..).zip(page).filter_map(|(peer, it)| Some((Peer(peer), it.as_deref()?))))
    }
}

impl<T> Index<Peer> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, peer: Peer) -> &T {
        self.get(peer).expect("the peer is connected")
    }
}

impl<T> IndexMut<Peer> for Table<T> {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut T {
        self.get_mut(peer).expect("the peer is connected")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_peers_that_were_entered_are_found() {
        let mut table = Table::default();
        [70_000, 63, 64, 0].into_iter().for_each(|peer| *table.entry(Peer(peer)) = peer + 1);
        assert!(table.iter().map(|(peer, &it)| (peer.0, it)).eq([0, 63, 64, 70_000].map(|peer| (peer, peer + 1))));
        assert_eq!([1, 128, 70_000, 90_000].map(|peer| table.get(Peer(peer))), [None, None, Some(&70_001), None]);
        assert_eq!(table.0.iter().flatten().count(), 3);
    }
}
