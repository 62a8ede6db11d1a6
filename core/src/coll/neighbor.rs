//! Neighbourhood collectives: one message along each edge of the topology, all at once. With d edges they cost
//! d (α + nβ).
//!
//! An empty block is sent too, since programs give the receive counts as upper bounds. An edge is connected anyway.

use super::{Blocks, Team};
use crate::buffer::Buffer;
use crate::envelope::Rank;

/// Whom a neighbourhood collective talks to. `None` is beyond the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// Who fills each receive block.
    pub sources: Vec<Option<Rank>>,
    /// Who gets each send block.
    pub destinations: Vec<Option<Rank>>,
    /// They come in pairs of opposite directions.
    pub(crate) opposed: bool,
}

impl Team<'_> {
    pub(super) async fn exchange_with<'b>(
        self,
        neighbors: &Neighbors,
        send: impl Fn(usize) -> Buffer<'b>,
        recv: &Blocks<'b>,
    ) {
        let Neighbors { sources, destinations, opposed } = neighbors;
        let sends = destinations.iter().enumerate().filter_map(|(at, &to)| Some(self.isend(to?.index(), &send(at))));
        let mut transfers = sends.collect();
        // What is sent downwards arrives from above. Where both neighbours are one process, only order says which.
        for at in (0..sources.len()).map(|place| place ^ usize::from(*opposed)) {
            if let Some(source) = sources[at] {
                self.add_receive(&mut transfers, source.index(), &recv.borrow(at));
            }
        }
        self.finish_all(transfers).await;
    }
}
