//! Two levels: within each node, and among the nodes' leaders.
//!
//! Only leaders touch the network, which divides the traffic and the connections by the ranks on a node. Short data has
//! one leader on each node, its first rank. Long data is cut into *shares*, each with its own leader, since one core
//! cannot copy and combine as fast as a link carries. The leaders of one share on all nodes are a team.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use ferrule_bootstrap::NodeMap;

use super::Team;
use super::ascent::Ascent;
use super::barrier::doublings;
use super::seal::Seal;
use super::team::Members;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::op::Op;
use crate::runtime::Participants;
use crate::settings::Settings;

/// Where the ranks of a group are, and the caller among them.
#[derive(Clone)]
pub(crate) struct Hierarchy {
    pub(crate) nodes: NodeMap,
    pub(crate) node: usize,
    pub(super) place: usize,
    sections: OnceLock<Option<Arc<Self>>>,
}

impl Hierarchy {
    pub(super) fn new(comm: &Participants) -> Self {
        let (group, process, rank) = (comm.group(), comm.runtime().process(), comm.rank().index());
        let nodes = if group.is_first(process.job_size()) {
            process.nodes().clone()
        } else if !group.peers().all(|peer| process.is_in_job(peer)) {
            // Only a process's own job is known to it by node, and all ranks must find the same hierarchy.
            (0..group.size()).collect()
        } else if process.nodes().nodes() == 1 {
            NodeMap::one_node(group.size())
        } else {
            group.peers().map(|peer| process.node_of(peer)).collect()
        };
        Self::of(nodes, rank)
    }

    fn of(nodes: NodeMap, rank: usize) -> Self {
        Self { node: nodes.node_of(rank), place: nodes.place_of(rank), nodes, sections: OnceLock::new() }
    }

    /// The nodes as an all-to-all sees them. A node has at most one gateway for each node, so a few large ones would
    /// have too few. Each then counts as several, which are sections of its ranks.
    pub(super) fn in_sections(&self, settings: &Settings) -> &Self {
        let cut = || {
            let (map, nodes) = (&self.nodes, self.nodes.nodes());
            let wanted = leaders_for(map.size().div_ceil(nodes), settings);
            let each = doublings(wanted).find(|each| each * each * nodes >= wanted).filter(|&each| each > 1)?;
            let section = |rank| (map.node_of(rank), map.place_of(rank) * each / map.size_of(map.node_of(rank)));
            Some(Self::of((0..map.size()).map(section).collect(), map.rank_at(self.node, self.place)).into())
        };
        self.sections.get_or_init(cut).as_deref().unwrap_or(self)
    }

    /// The number of ranks on this node.
    #[inline]
    pub(super) fn node_size(&self) -> usize {
        if self.is_one_node() { self.nodes.size() } else { self.nodes.size_of(self.node) }
    }

    #[inline]
    pub(super) fn is_one_node(&self) -> bool {
        self.nodes.nodes() == 1
    }

    /// Whether there are several nodes, and some node has several ranks.
    #[inline]
    pub(super) fn has_levels(&self) -> bool {
        (2..self.nodes.size()).contains(&self.nodes.nodes())
    }

    /// Combining node by node keeps the order of the operands only if each node's ranks are consecutive.
    pub(super) fn keeps_order_for(&self, op: &Op) -> bool {
        op.is_commutative() || self.nodes.is_in_blocks()
    }

    /// The rank on a `node` that leads one of so many `shares`.
    pub(super) fn leader(&self, node: usize, share: usize, shares: usize) -> usize {
        self.nodes.rank_at(node, Ascent::new(self.nodes.size_of(node), 0, shares).leader(share))
    }

    /// The team of this node, among `all` the group's ranks.
    pub(super) fn node<'a>(&'a self, all: Team<'a>) -> Team<'a> {
        all.with_members(Members::Node(self), self.place, self.node_size())
    }
}

/// The leaders of a node that could have at `most` so many. They are a power of two.
pub(super) fn leaders_for(most: usize, settings: &Settings) -> usize {
    1 << most.clamp(1, settings.node_leaders as usize).ilog2()
}

/// The algorithms of each level call back into the choice that has led to them, so their futures are boxed.
pub(super) type ByLevels<'a, T = Result<()>> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One rank's view of both levels.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub(super) hierarchy: &'a Hierarchy,
    pub(super) node: Team<'a>,
    /// The way from the node's ranks to its leaders.
    pub(super) ascent: Ascent,
    /// The share that the caller leads, and the team of that share's leaders.
    pub(super) led: Option<(usize, Team<'a>)>,
}

impl<'a> Team<'a> {
    pub(super) fn hierarchy(self) -> &'a Hierarchy {
        self.hierarchy.expect("the hierarchy was chosen for a team that has one")
    }

    /// The number of shares for so many bytes, which is the same on all nodes. A seal has one.
    pub(super) fn shares_for(self, bytes: usize) -> usize {
        let settings = self.runtime().settings();
        if bytes < settings.leaders_from || bytes <= Seal::LEN {
            return 1;
        }
        leaders_for(self.hierarchy().nodes.fewest().min(bytes / settings.leader_share.max(1)), settings)
    }

    pub(super) fn levels(self, shares: usize) -> Levels<'a> {
        let hierarchy = self.hierarchy();
        let mut node = hierarchy.node(self);
        node.node_segment = self.node_segment;
        let ascent = Ascent::new(node.size, node.rank, shares);
        let leaders = |share: usize| {
            let members = Members::Leaders { hierarchy, share: share as u16, shares: shares as u16 };
            (share, self.with_members(members, hierarchy.node, hierarchy.nodes.nodes()))
        };
        Levels { hierarchy, node, ascent, led: ascent.led().map(leaders) }
    }

    /// The nodes, if rank order is not node order.
    pub(super) fn interleaved(self) -> Option<&'a NodeMap> {
        self.hierarchy.map(|hierarchy| &hierarchy.nodes).filter(|nodes| !nodes.is_in_blocks())
    }

    /// The same ranks in node order, and the position of the `root` in it.
    pub(super) fn in_node_order(self, root: usize) -> (Self, usize) {
        let Some(nodes) = self.interleaved() else { return (self, root) };
        let team = self.with_members(Members::InNodeOrder(nodes), nodes.position_of(self.rank), self.size);
        (team, nodes.position_of(root))
    }

    /// The rank at a position in node order.
    pub(super) fn at_position(self, position: usize) -> usize {
        self.interleaved().map_or(position, |nodes| nodes.rank_in_node_order(position))
    }
}

impl Levels<'_> {
    /// Gives the whole node what its leaders have of a `buffer`. `cut` says which elements some shares are.
    pub(super) async fn spread(
        &self,
        buffer: &Buffer<'_>,
        cut: impl Fn(Range<usize>) -> Range<usize> + Copy,
    ) -> Result<()> {
        let (node, shares) = (self.node, self.ascent.shares());
        // In a segment, a rank copies each byte once. By messages it copies it in, and then out again for a partner.
        if shares == 1 || node.shape().has_segment && node.size > 2 {
            for share in 0..shares {
                node.bcast(&buffer.elements(cut(share..share + 1)), self.ascent.leader(share)).await?;
            }
        } else {
            node.descend(self.ascent.steps(cut), buffer).await;
        }
        Ok(())
    }
}
