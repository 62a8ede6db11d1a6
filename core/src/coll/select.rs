//! The choice of algorithm.
//!
//! It depends only on what all ranks of a call have in common: the layout, the length and the settings. So they all
//! choose the same, and they choose it for the first call as for any later one.

use crate::log;
use crate::settings::{Algorithm, Settings};

/// The collectives that have several algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

impl Operation {
    pub(super) const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];
}

/// What the choice depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub(super) ranks: usize,
    /// The ranks have a segment in common, and it can do the operation.
    pub(super) has_segment: bool,
    /// They are on several nodes, some node has several, and the operation may be done node by node.
    pub(super) has_levels: bool,
    /// The nodes that each leader would talk to in a hierarchical all-to-all.
    pub(super) nodes_per_gateway: usize,
    /// The bytes of a vector, of a broadcast with all its shares, of a block of a gather, a scatter or an all-to-all,
    /// or of the whole result of an allgather.
    pub(super) bytes: usize,
    /// The elements of a vector.
    pub(super) count: usize,
    /// The blocks are of one length.
    pub(super) is_regular: bool,
    /// What is received overwrites what is to be sent.
    pub(super) is_in_place: bool,
}

/// The shortest vector that so many `ranks` halve. Without halving they would move all of it in each round, and the
/// `setting` is for the sum of that.
#[inline]
pub(super) fn halved_from(setting: usize, ranks: usize) -> usize {
    setting / ranks.ilog2().max(1) as usize
}

/// The algorithm for a call. If it uses a segment at some length, it is the segment or the hierarchy at length 0.
#[inline(always)]
pub(super) fn select(operation: Operation, shape: Shape, settings: &Settings) -> Algorithm {
    use Algorithm::{
        Binomial, Bruck, Direct, Dissemination, DoubleTree, Hierarchical, Padded, Pairwise, Rabenseifner,
        RecursiveDoubling, RecursiveHalving, Ring, Segment,
    };
    use Operation::{Allgather, Allreduce, Alltoall, Barrier, Bcast, Gather, Reduce, ReduceScatter, Scan, Scatter};

    let Shape { ranks, bytes, count, .. } = shape;
    let can_run = |&algorithm: &Algorithm| match (operation, algorithm) {
        (_, Segment) => shape.has_segment,
        (Alltoall, Hierarchical) => shape.has_levels && shape.is_regular,
        (_, Hierarchical) => shape.has_levels,
        (Gather | Scatter, Binomial) | (Alltoall, Bruck) => shape.is_regular,
        (_, Padded) => !shape.is_regular,
        (Alltoall, Direct) => !shape.is_in_place,
        (Bcast, DoubleTree) => ranks > 2,
        _ => true,
    };
    let named = match operation {
        Barrier => settings.barrier_algorithm,
        Bcast => settings.bcast_algorithm,
        Reduce => settings.reduce_algorithm,
        Allreduce => settings.allreduce_algorithm,
        ReduceScatter => settings.reduce_scatter_algorithm,
        Scan => settings.scan_algorithm,
        Gather => settings.gather_algorithm,
        Scatter => settings.scatter_algorithm,
        Allgather => settings.allgather_algorithm,
        Alltoall => settings.alltoall_algorithm,
    };
    // Recursive halving gives a share to as many ranks as the greatest power of two among them.
    let is_halved = |setting| bytes >= halved_from(setting, ranks) && count >> ranks.ilog2() > 0;
    let is_short_on_many =
        || bytes <= settings.gather_binomial_up_to && ranks >= settings.gather_binomial_ranks as usize;
    let is_short_exchange_on_many =
        || bytes <= settings.alltoall_aggregate_up_to && ranks >= settings.alltoall_aggregate_ranks as usize;
    let has_few_partners = || shape.nodes_per_gateway <= settings.alltoall_partners as usize;
    let has_long_blocks = || bytes > settings.allgather_bruck_up_to && bytes / ranks >= settings.allgather_ring_from;
    let is_worth_halving = || ranks >= settings.halving_ranks as usize;
    if let Some(named) = named.filter(can_run) {
        return named;
    }
    match operation {
        _ if can_run(&Segment) => Segment,
        Gather | Scatter | Alltoall if can_run(&Padded) && ranks >= settings.padded_ranks as usize => Padded,
        Gather | Scatter if can_run(&Binomial) && is_short_on_many() => Binomial,
        Gather | Scatter => Direct,
        Alltoall if can_run(&Hierarchical) && is_short_exchange_on_many() && has_few_partners() => Hierarchical,
        Alltoall if can_run(&Bruck) && is_short_exchange_on_many() => Bruck,
        Alltoall if can_run(&Direct) => Direct,
        Alltoall => Pairwise,
        Allgather if ranks <= settings.allgather_direct_ranks as usize => Direct,
        Allgather if has_long_blocks() => Ring,
        ReduceScatter if bytes <= settings.reduce_scatter_allreduce_up_to => Algorithm::Allreduce,
        _ if can_run(&Hierarchical) => Hierarchical,
        Barrier => Dissemination,
        Bcast if can_run(&DoubleTree) && bytes >= settings.bcast_double_tree_from => DoubleTree,
        Reduce if ranks >= 4 && is_halved(settings.reduce_rabenseifner_from) => Rabenseifner,
        Bcast | Reduce => Binomial,
        Allreduce if is_halved(settings.allreduce_rabenseifner_from) => Rabenseifner,
        Scan if is_worth_halving() && is_halved(settings.scan_halving_from) => RecursiveHalving,
        Allreduce | Scan => RecursiveDoubling,
        ReduceScatter if is_worth_halving() => RecursiveHalving,
        ReduceScatter => Pairwise,
        Allgather => Bruck,
    }
}

/// Tells `FERRULE_LOG` that a call is about to run an algorithm.
#[inline(always)]
pub(super) fn log_choice(operation: Operation, ranks: usize, bytes: impl FnOnce() -> usize, algorithm: Algorithm) {
    #[cold]
    fn tell(operation: Operation, ranks: usize, bytes: usize, algorithm: Algorithm) {
        tracing::debug!(target: log::ALGORITHM, "{operation:?} of {bytes} bytes on {ranks} ranks: {}", algorithm.name());
    }
    if tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG {
        tell(operation, ranks, bytes(), algorithm);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_moves_the_choice_and_a_name_overrides_it_where_that_can_run() {
        let choice = |name: &str, value: &str, shape| {
            let (settings, _) = Settings::from_variables([(name.into(), value.into())]).unwrap();
            select(Operation::Allreduce, shape, &settings)
        };
        let apart = Shape { ranks: 6, bytes: 8000, count: 1000, ..Shape::default() };
        let together = Shape { has_segment: true, ..apart };
        assert_eq!(choice("FERRULE_ALLREDUCE_RABENSEIFNER_FROM", "16002", apart), Algorithm::RecursiveDoubling);
        assert_eq!(choice("FERRULE_ALLREDUCE_RABENSEIFNER_FROM", "16000", apart), Algorithm::Rabenseifner);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "auto", together), Algorithm::Segment);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "rabenseifner", together), Algorithm::Rabenseifner);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "segment", apart), Algorithm::RecursiveDoubling);
    }
}
