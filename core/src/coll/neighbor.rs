//! Neighbourhood collectives: one message along each edge of the topology.

use super::{Blocks, Team};
use crate::Buffer;
use crate::topology::Neighbors;

impl Team<'_> {
    pub(super) async fn exchange_with(self, neighbors: &Neighbors, send: impl Fn(usize) -> Buffer, recv: &Blocks) {
        let Neighbors { sources, destinations, opposed } = neighbors;
        // What is sent downwards arrives from above. Where both neighbours are one process, only order says which.
        let places = (0..sources.len()).map(|place| place ^ usize::from(*opposed));
        let mut transfers: Vec<_> =
            places.filter_map(|at| Some(self.irecv(sources[at]?.index(), &recv.get(at)))).collect();
        transfers
            .extend(destinations.iter().enumerate().filter_map(|(at, &to)| Some(self.isend(to?.index(), &send(at)))));
        self.finish_all(transfers).await;
    }
}
