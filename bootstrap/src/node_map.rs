//! Which node each rank is on.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use crate::pmi::mapping::renumber;

/// The node of each rank, and the ranks of each node. Cheap to clone.
///
/// Nodes are numbered as they first appear. A rank's *place* is its number among the ranks of its node, and *node
/// order* has the ranks by node and then by place. Ranks in equal blocks or dealt round take no memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeMap {
    size: usize,
    nodes: usize,
    fewest: usize,
    form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    /// Each node in turn gets a run of so many ranks, until there are no more.
    Dealt {
        run: usize,
    },
    Listed(Arc<Tables>),
}

#[derive(Debug, PartialEq, Eq)]
struct Tables {
    node_of: Vec<u32>,
    in_node_order: Vec<u32>,
    /// Where each node starts in that order, and then the size.
    starts: Vec<u32>,
    is_in_blocks: bool,
}

impl<T: Eq + Hash> FromIterator<T> for NodeMap {
    /// Takes a name for the node of each rank.
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let node_of = renumber(names);
        let (size, nodes) = (node_of.len(), node_of.iter().max().map_or(1, |&last| last as usize + 1));
        let run = node_of.iter().take_while(|&&node| node == 0).count().max(1);
        let form = if node_of.iter().enumerate().all(|(rank, &node)| node as usize == rank / run % nodes) {
            Form::Dealt { run }
        } else {
            let mut in_node_order: Vec<u32> = (0..size as u32).collect();
            in_node_order.sort_by_key(|&rank| node_of[rank as usize]);
            let start = |node| in_node_order.partition_point(|&rank| node_of[rank as usize] < node) as u32;
            let (starts, is_in_blocks) = ((0..=nodes as u32).map(start).collect(), node_of.is_sorted());
            Form::Listed(Tables { node_of, in_node_order, starts, is_in_blocks }.into())
        };
        let map = Self { size, nodes, fewest: 0, form };
        Self { fewest: (0..nodes).map(|node| map.size_of(node)).min().unwrap_or(0), ..map }
    }
}

impl NodeMap {
    /// So many ranks on one node.
    pub fn one_node(size: usize) -> Self {
        Self { size, nodes: 1, fewest: size, form: Form::Dealt { run: size.max(1) } }
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number of nodes.
    #[inline]
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The ranks on the node that has the fewest.
    pub fn fewest(&self) -> usize {
        self.fewest
    }

    /// Whether each node's ranks are consecutive, so that node order is rank order.
    pub fn is_in_blocks(&self) -> bool {
        match &self.form {
            Form::Dealt { run } => self.size <= run * self.nodes,
            Form::Listed(tables) => tables.is_in_blocks,
        }
    }

    /// The node of a rank.
    pub fn node_of(&self, rank: usize) -> usize {
        match &self.form {
            Form::Dealt { run } => rank / run % self.nodes,
            Form::Listed(tables) => tables.node_of[rank] as usize,
        }
    }

    /// The ranks on the nodes before this one, which may be one past the last.
    pub fn start_of(&self, node: usize) -> usize {
        match &self.form {
            Form::Dealt { run } => {
                let round = run * self.nodes;
                self.size / round * run * node + (self.size % round).min(run * node)
            }
            Form::Listed(tables) => tables.starts[node] as usize,
        }
    }

    /// The number of ranks on a node.
    pub fn size_of(&self, node: usize) -> usize {
        self.start_of(node + 1) - self.start_of(node)
    }

    /// The rank at a place on a node.
    pub fn rank_at(&self, node: usize, place: usize) -> usize {
        match &self.form {
            Form::Dealt { run } => (place / run * self.nodes + node) * run + place % run,
            Form::Listed(tables) => tables.in_node_order[tables.starts[node] as usize + place] as usize,
        }
    }

    /// The place of a rank on its node.
    pub fn place_of(&self, rank: usize) -> usize {
        match &self.form {
            Form::Dealt { run } => rank / (run * self.nodes) * run + rank % run,
            Form::Listed(_) => {
                let node = self.node_of(rank);
                first_that(0..self.size_of(node), |place| self.rank_at(node, place) >= rank)
            }
        }
    }

    /// The ranks of a node, in order.
    pub fn ranks_on(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.size_of(node)).map(move |place| self.rank_at(node, place))
    }

    /// The same as runs of consecutive ranks.
    pub fn runs_on(&self, node: usize) -> impl Iterator<Item = Range<usize>> {
        let (mut place, size) = (0, self.size_of(node));
        std::iter::from_fn(move || {
            let first = (place < size).then(|| self.rank_at(node, place))?;
            let len = first_that(1..size - place, |step| self.rank_at(node, place + step) != first + step);
            place += len;
            Some(first..first + len)
        })
    }

    /// Where a rank is in node order.
    pub fn position_of(&self, rank: usize) -> usize {
        self.start_of(self.node_of(rank)) + self.place_of(rank)
    }

    /// The rank at a position in node order.
    pub fn rank_in_node_order(&self, position: usize) -> usize {
        match &self.form {
            Form::Dealt { .. } => {
                let node = first_that(0..self.nodes, |node| self.start_of(node + 1) > position);
                self.rank_at(node, position - self.start_of(node))
            }
            Form::Listed(tables) => tables.in_node_order[position] as usize,
        }
    }
}

/// The first number for which something `holds` that then goes on holding, or else the end of the range.
fn first_that(Range { mut start, mut end }: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { end = middle } else { start = middle + 1 }
    }
    start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn dealt() -> impl Strategy<Value = Vec<u32>> {
        (1..40u32, 1..6u32, 1..6u32).prop_map(|(size, run, nodes)| (0..size).map(|rank| rank / run % nodes).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_map_answers_as_the_list_would(names in prop_oneof![dealt(), prop::collection::vec(0..4u32, 1..24)]) {
            let (map, nodes) = (NodeMap::from_iter(&names), renumber(&names));
            let on = |node| (0..nodes.len()).filter(|&rank| nodes[rank] as usize == node).collect::<Vec<_>>();
            let lists: Vec<_> = (0..map.nodes()).map(on).collect();
            prop_assert_eq!(map.is_in_blocks(), nodes.is_sorted());
            prop_assert_eq!(Some(map.fewest()), lists.iter().map(Vec::len).min());
            for (node, ranks) in lists.iter().enumerate() {
                prop_assert!(map.ranks_on(node).eq(ranks.iter().copied()));
                let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
                prop_assert!(map.runs_on(node).eq(runs));
                for (place, &rank) in ranks.iter().enumerate() {
                    prop_assert_eq!((map.node_of(rank), map.place_of(rank)), (node, place));
                }
            }
            prop_assert_eq!(lists.concat().len(), map.size());
            for (position, rank) in lists.concat().into_iter().enumerate() {
                prop_assert_eq!((map.position_of(rank), map.rank_in_node_order(position)), (position, rank));
            }
        }

        #[test]
        fn a_regular_layout_needs_no_tables(names in dealt()) {
            let is_dealt = matches!(NodeMap::from_iter(names).form, Form::Dealt { .. });
            prop_assert!(is_dealt);
        }
    }
}
