//! All-to-all of short blocks, with one message from each node to each other.
//!
//! A node's k leaders are its *gateways*. Everything between nodes a and b goes through gateway (a + b) mod k of each,
//! so a gateway has N / k connections and the other ranks have none. Ranks hand their blocks to the gateways, these
//! trade them, and then hand them out. With q ranks on a node that costs (2k + N / k) α + 3 (q / k) pnβ, and each block
//! crosses the network once.

use super::describe::starts_of;
use super::hierarchy::{Levels, leaders_for};
use super::select::Shape;
use super::{Blocks, Team};
use crate::buffer::Scratch;
use crate::datatype::Datatype;
use crate::error::Result;

impl Team<'_> {
    /// The gateways of a node with so many `ranks`.
    fn gateways_for(self, ranks: usize) -> usize {
        leaders_for(ranks.min(self.hierarchy().nodes.nodes()), self.runtime().settings())
    }

    /// Adds what the gateways of an average node would have to do to the `shape` of an all-to-all.
    #[inline]
    pub(super) fn with_gateways(self, shape: Shape) -> Shape {
        let each = |nodes: usize| nodes.div_ceil(self.gateways_for(self.size.div_ceil(nodes)));
        Shape { nodes_per_gateway: if shape.has_levels { each(self.hierarchy().nodes.nodes()) } else { 0 }, ..shape }
    }

    /// The rank of another node that talks to the caller's node.
    fn gateway_at(self, there: usize) -> usize {
        let hierarchy = self.hierarchy();
        let gateways = self.gateways_for(hierarchy.nodes.size_of(there));
        hierarchy.leader(there, (hierarchy.node + there) % gateways, gateways)
    }

    pub(super) async fn alltoall_by_gateways(mut self, send: &Blocks<'_>, recv: &Blocks<'_>) -> Result<()> {
        self.hierarchy = Some(self.hierarchy().in_sections(self.runtime().settings()));
        let (gateways, len) = (self.gateways_for(self.hierarchy().node_size()), recv.len_of(self.rank));
        let Levels { hierarchy, node, ascent, led } = self.levels(gateways);
        let (map, here) = (&hierarchy.nodes, hierarchy.node);
        // Each node starts with itself, so that they do not all turn to the same one first.
        let mut nodes: Vec<_> = (here..map.nodes()).chain(0..here).collect();
        nodes.sort_by_key(|there| (here + there) % gateways);
        let served: Vec<_> = nodes.chunk_by(|a, b| a % gateways == b % gateways).collect();
        let starts = starts_of(served.iter().map(|nodes| nodes.iter().map(|&there| map.size_of(there) * len).sum()));

        // A rank's blocks are packed by gateway, both ways.
        let packed = Scratch::new(self.size * len, &Datatype::BYTE)?;
        let part = |gateway: usize| packed.buffer().elements(starts[gateway]..starts[gateway + 1]);
        let runs = || nodes.iter().flat_map(|&there| map.runs_on(there));
        if send.len_of(self.rank) == len {
            send.beside(runs(), packed.buffer()).for_each(|(blocks, place)| blocks.copy_to(&place));
        } else {
            let places = Blocks::Regular { all: packed.buffer().clone(), count: len };
            runs().flatten().enumerate().for_each(|(at, rank)| self.copy(&send.get(rank), &places.get(at)));
        }

        // A gateway has a row of such a part for each rank of its node.
        let width = led.map_or(0, |(gateway, _)| part(gateway).len());
        let mut rows = Scratch::new(node.size * width, &Datatype::BYTE)?;
        let places = 0..if led.is_some() { node.size } else { 0 };
        let row = |place: usize| place * width..(place + 1) * width;
        let receives = places.clone().map(|place| (place, rows.buffer().elements(row(place))));
        let sends = (0..gateways).map(|gateway| (ascent.leader(gateway), part(gateway)));
        node.exchange_all(sends, receives).await;
        if let Some((gateway, _)) = led {
            self.trade_rows(served[gateway], &mut rows, len).await?;
        }
        let receives = (0..gateways).map(|gateway| (ascent.leader(gateway), part(gateway)));
        let sends = places.map(|place| (place, rows.buffer().elements(row(place))));
        node.exchange_all(sends, receives).await;
        recv.beside(runs(), packed.buffer()).for_each(|(block, packed)| packed.copy_to(&block));
        Ok(())
    }

    /// Turns the `rows` of what the node's ranks have for those of some `nodes` into what those have for them.
    async fn trade_rows(self, nodes: &[usize], rows: &mut Scratch, len: usize) -> Result<()> {
        let (height, size) = (self.hierarchy().node_size(), rows.buffer().len());
        let starts = starts_of(nodes.iter().map(|&there| self.hierarchy().nodes.size_of(there) * len));
        // A message is its sender's columns, and so has a piece of each of its receiver's rows.
        let (mut outgoing, mut incoming) = (Scratch::new(size, &Datatype::BYTE)?, Scratch::new(size, &Datatype::BYTE)?);
        let (width, cells) = (size / height, rows.bytes_mut());
        for (column, to) in outgoing.bytes_mut().chunks_exact_mut((height * len).max(1)).enumerate() {
            for (cell, row) in to.chunks_exact_mut(len).zip(cells.chunks_exact(width)) {
                cell.copy_from_slice(&row[column * len..][..len]);
            }
        }
        let message = |index: usize| starts[index] * height..starts[index + 1] * height;
        let partners = || nodes.iter().map(|&there| self.gateway_at(there)).enumerate();
        let receives = partners().map(|(index, from)| (from, incoming.buffer().elements(message(index))));
        let sends = partners().map(|(index, to)| (to, outgoing.buffer().elements(message(index))));
        self.exchange_all(sends, receives).await;
        for (index, ends) in starts.windows(2).enumerate() {
            let pieces = incoming.bytes_mut()[message(index)].chunks_exact((ends[1] - ends[0]).max(1));
            for (row, piece) in cells.chunks_exact_mut(width.max(1)).zip(pieces) {
                row[ends[0]..ends[1]].copy_from_slice(piece);
            }
        }
        Ok(())
    }
}
