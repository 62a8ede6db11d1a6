//! Which ranks are aggregators, and which parts of the file are whose.
//!
//! The file is cut into *domains* of one length, which are dealt to the aggregators in turn. A domain is a stripe, if
//! the file is known to have those. So no two aggregators ever ask for the lock on one stripe. And if their number is a
//! multiple or a divisor of the servers', each aggregator keeps to the same few servers.

use std::ops::Range;

use super::agreement::add_up;
use super::hints::{Hints, LARGEST_BUFFER, SMALLEST_BUFFER};
use crate::coll::Team;
use crate::{Comm, Rank, Result, host_name, log};

/// Servers alone raise a node's aggregators to this many at most, since each may have to connect to every rank.
const MOST_PER_NODE: usize = 4;
/// The bytes of a domain that is still in its aggregator's second-level cache when it is written.
const CACHED: u64 = 256 << 10;

pub(super) struct Domains {
    pub(super) aggregators: Vec<Rank>,
    /// `cb_config_list` has had its say in them.
    follows_list: bool,
    /// The bytes of a domain, and of an aggregator's buffer, which holds at least one.
    len: u64,
    buffer: u64,
}

impl Domains {
    /// All ranks of `comm` choose them together, as its `team`, by the same `hints`.
    pub(super) async fn choose(comm: &Comm, team: Team<'_>, hints: &Hints) -> Result<Self> {
        let (leaders, neighbours) = (comm.leaders(), comm.neighbours());
        let node = leaders.partition_point(|&leader| leader < neighbours[0]);

        // Only a node's own ranks know its name and their number, so its leader tells the others.
        let mut told = vec![0; 2 * leaders.len()];
        if comm.rank() == neighbours[0] {
            let allowance =
                hints.cb_config_list.as_ref().map_or(0, |list| list.allowance(&host_name(), neighbours.len()));
            (told[node], told[leaders.len() + node]) = (neighbours.len() as u64, allowance as u64);
        }
        add_up(team, &mut told).await?;
        let (ranks, allowances) = told.split_at(leaders.len());
        let allowed = allowances.iter().sum::<u64>() as usize;
        if let Some(list) = hints.cb_config_list.as_ref().filter(|_| allowed == 0) {
            tracing::warn!(target: log::FALLBACK, "the hint cb_config_list is ignored: {list} leaves no aggregator");
        }
        let nodes = match allowed {
            0 => deal(hints.cb_nodes.unwrap_or_else(|| usual_count(hints, leaders.len(), comm.size())), ranks),
            _ => deal(hints.cb_nodes.unwrap_or(allowed), allowances),
        };

        // A node's aggregators are spread evenly over its ranks, and so over its sockets.
        let here: Vec<_> = (0..nodes.len()).filter(|&aggregator| nodes[aggregator] == node).collect();
        let mut aggregators = vec![0; nodes.len()];
        for (place, &aggregator) in here.iter().enumerate() {
            if neighbours[place * neighbours.len() / here.len()] == comm.rank() {
                aggregators[aggregator] = comm.rank().0.into();
            }
        }
        add_up(team, &mut aggregators).await?;

        let len = match hints.striping.unit {
            Some(stripe) => SMALLEST_BUFFER.next_multiple_of(stripe).min(LARGEST_BUFFER),
            None => hints.cb_buffer_size,
        };
        Ok(Self {
            aggregators: aggregators.into_iter().map(|rank| Rank(rank as u32)).collect(),
            follows_list: allowed > 0,
            len: len as u64,
            buffer: hints.cb_buffer_size.max(len) as u64,
        })
    }

    /// The domains for `size` ranks that write into one node's cache. One aggregator joins runs while the other writes;
    /// more would only wait for the kernel's lock on the file.
    pub(super) fn for_the_cache(size: usize) -> Self {
        let aggregators = vec![Rank(0), Rank(size as u32 / 2)];
        Self { aggregators, follows_list: false, len: CACHED, buffer: CACHED }
    }

    /// The keys and values of the hints that it has settled.
    pub(super) fn report(&self, hints: &Hints) -> impl Iterator<Item = (&'static str, String)> {
        let ranks: Vec<_> = self.aggregators.iter().map(|rank| rank.0.to_string()).collect();
        let list = hints.cb_config_list.as_ref().filter(|_| self.follows_list);
        let always = [
            ("cb_buffer_size", self.buffer.to_string()),
            ("cb_nodes", ranks.len().to_string()),
            ("romio_aggregator_list", ranks.join(" ")),
        ];
        always.into_iter().chain(list.map(|list| ("cb_config_list", list.to_string())))
    }

    /// The bytes that an aggregator holds at most.
    pub(super) fn buffer(&self) -> usize {
        self.buffer as usize
    }

    /// The domain that has the byte at `offset`.
    pub(super) fn around(&self, offset: u64) -> Range<u64> {
        let start = offset - offset % self.len;
        start..start + self.len
    }

    /// Whose that domain is, as a place among the aggregators.
    pub(super) fn owner(&self, offset: u64) -> usize {
        (offset / self.len % self.aggregators.len() as u64) as usize
    }

    /// Where in its buffer the owner holds that domain.
    pub(super) fn slot(&self, offset: u64) -> u64 {
        offset / self.len / self.aggregators.len() as u64 % (self.buffer / self.len)
    }

    /// The end of the domains from that one on that the aggregators can hold at once.
    pub(super) fn reach(&self, offset: u64) -> u64 {
        self.around(offset).start + self.buffer / self.len * self.len * self.aggregators.len() as u64
    }
}

/// How many aggregators there are if no hint says so: one for each node, or a number that suits the file's servers.
fn usual_count(hints: &Hints, nodes: usize, ranks: usize) -> usize {
    let Some(servers) = hints.striping.factor else { return nodes };
    let (wanted, most) = match hints.co_ratio {
        Some(ratio) => (servers.saturating_mul(ratio), ranks),
        None => (servers.max(nodes), ranks.min(MOST_PER_NODE * nodes)),
    };
    let most = wanted.min(most);
    // To suit the servers is not worth more than half of the aggregators.
    let suits = |&count: &usize| count.is_multiple_of(servers) || servers.is_multiple_of(count);
    (most.div_ceil(2)..=most).rev().find(suits).unwrap_or(most)
}

/// The nodes of up to `count` aggregators, within each node's `limit`. No node has a second before all have a first, and
/// so on, and the last are spread evenly.
fn deal(count: usize, limits: &[u64]) -> Vec<usize> {
    let (mut dealt, mut open): (Vec<_>, Vec<_>) = (Vec::new(), (0..limits.len()).collect());
    for round in 0.. {
        open.retain(|&node| limits[node] > round);
        let share = open.len().min(count - dealt.len());
        if share == 0 {
            break;
        }
        dealt.extend((0..share).map(|place| open[place * open.len() / share]));
    }
    dealt
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Info;

    #[test]
    fn aggregators_go_to_all_nodes_before_any_has_two() {
        assert_eq!(deal(2, &[4; 6]), [0, 3]);
        assert_eq!(deal(6, &[1, 4, 0, 2]), [0, 1, 3, 1, 3, 1]);
        assert_eq!(deal(usize::MAX, &[2, 1]), [0, 1, 0]);
    }

    #[test]
    fn their_number_is_a_multiple_or_a_divisor_of_the_servers() {
        let count = |factor, ratio, nodes, ranks| {
            let mut hints = Hints::default();
            hints.update(&Info::of(&[("striping_factor", factor), ("romio_lustre_co_ratio", ratio)]));
            usual_count(&hints, nodes, ranks)
        };
        assert_eq!(
            ["", "1", "8", "160", "1000"].map(|factor| count(factor, "", 100, 12_800)),
            [100, 100, 96, 160, 250]
        );
        assert_eq!(["2", "6", "7"].map(|factor| count(factor, "", 1, 8)), [2, 3, 4]);
        assert_eq!([count("8", "2", 100, 12_800), count("8", "4", 1, 20)], [16, 16]);
    }
}
