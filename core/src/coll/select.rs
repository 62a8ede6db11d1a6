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
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

impl Operation {
    pub(super) const ALL: [Self; 9] = [
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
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
    /// The bytes of a vector, of a block of a gather, a scatter or an all-to-all, or of the whole result of an
    /// allgather.
    pub(super) bytes: usize,
    /// The elements of a vector.
    pub(super) count: usize,
    /// The blocks are of one length.
    pub(super) is_regular: bool,
    /// What is received overwrites what is to be sent.
    pub(super) is_in_place: bool,
}

/// The algorithm for a call. Whether that is the segment or the hierarchy does not depend on the length.
#[inline(always)]
pub(super) fn select(operation: Operation, shape: Shape, settings: &Settings) -> Algorithm {
    use Algorithm::{
        Binomial, Bruck, Direct, Dissemination, Hierarchical, Pairwise, Rabenseifner, RecursiveDoubling, Ring, Segment,
    };
    use Operation::{Allgather, Allreduce, Alltoall, Barrier, Bcast, Gather, Reduce, ReduceScatter, Scatter};

    let Shape { ranks, bytes, count, .. } = shape;
    let can_run = |&algorithm: &Algorithm| match (operation, algorithm) {
        (_, Segment) => shape.has_segment,
        (_, Hierarchical) => shape.has_levels,
        (Gather | Scatter, Binomial) | (Alltoall, Bruck) => shape.is_regular,
        (Alltoall, Direct) => !shape.is_in_place,
        _ => true,
    };
    let named = match operation {
        Barrier => settings.barrier_algorithm,
        Bcast => settings.bcast_algorithm,
        Reduce => settings.reduce_algorithm,
        Allreduce => settings.allreduce_algorithm,
        ReduceScatter => settings.reduce_scatter_algorithm,
        Gather => settings.gather_algorithm,
        Scatter => settings.scatter_algorithm,
        Allgather => settings.allgather_algorithm,
        Alltoall => settings.alltoall_algorithm,
    };
    // Recursive halving gives a share to as many ranks as the greatest power of two among them.
    let has_shares = || count >> ranks.ilog2() > 0;
    let is_short_on_many =
        || bytes <= settings.gather_binomial_up_to && ranks >= settings.gather_binomial_ranks as usize;
    let is_short_exchange_on_many =
        || bytes <= settings.alltoall_bruck_up_to && ranks >= settings.alltoall_bruck_ranks as usize;
    if let Some(named) = named.filter(can_run) {
        return named;
    }
    match operation {
        _ if can_run(&Segment) => Segment,
        _ if can_run(&Hierarchical) => Hierarchical,
        Barrier => Dissemination,
        Bcast if bytes >= settings.bcast_ring_from && ranks >= settings.bcast_ring_ranks as usize => Ring,
        Reduce if bytes >= settings.reduce_rabenseifner_from && ranks >= 4 && has_shares() => Rabenseifner,
        Bcast | Reduce => Binomial,
        Allreduce if bytes >= settings.allreduce_rabenseifner_from && has_shares() => Rabenseifner,
        Allreduce => RecursiveDoubling,
        ReduceScatter if bytes <= settings.reduce_scatter_allreduce_up_to => Algorithm::Allreduce,
        Gather | Scatter if can_run(&Binomial) && is_short_on_many() => Binomial,
        Gather | Scatter => Direct,
        Allgather if ranks <= settings.allgather_direct_ranks as usize => Direct,
        Allgather if bytes <= settings.allgather_bruck_up_to => Bruck,
        Allgather => Ring,
        Alltoall if can_run(&Bruck) && is_short_exchange_on_many() => Bruck,
        Alltoall if can_run(&Direct) => Direct,
        Alltoall | ReduceScatter => Pairwise,
    }
}

/// Tells `FERRULE_LOG` that a call is about to run an algorithm.
#[inline(always)]
pub(super) fn log_choice(operation: Operation, ranks: usize, bytes: usize, algorithm: Algorithm) {
    #[cold]
    fn tell(operation: Operation, ranks: usize, bytes: usize, algorithm: Algorithm) {
        tracing::debug!(target: log::ALGORITHM, "{operation:?} of {bytes} bytes on {ranks} ranks: {}", algorithm.name());
    }
    if tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG {
        tell(operation, ranks, bytes, algorithm);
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
        assert_eq!(choice("FERRULE_ALLREDUCE_RABENSEIFNER_FROM", "8001", apart), Algorithm::RecursiveDoubling);
        assert_eq!(choice("FERRULE_ALLREDUCE_RABENSEIFNER_FROM", "8000", apart), Algorithm::Rabenseifner);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "auto", together), Algorithm::Segment);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "rabenseifner", together), Algorithm::Rabenseifner);
        assert_eq!(choice("FERRULE_ALLREDUCE_ALGORITHM", "segment", apart), Algorithm::RecursiveDoubling);
    }
}
