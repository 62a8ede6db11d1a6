//! `MPI_Dims_create`.

use std::cmp::Reverse;

use crate::{Result, ensure};

/// Replaces each 0 in `dims` so that their product is `nodes`. The new ones are in non-increasing order, and as close
/// to each other as they can be.
pub fn balance_dimensions(nodes: usize, dims: &mut [usize]) -> Result<()> {
    let fixed = dims.iter().filter(|&&dim| dim > 0).fold(1usize, |product, &dim| product.saturating_mul(dim));
    let free = dims.iter().filter(|&&dim| dim == 0).count();
    let fits = nodes > 0 && nodes.is_multiple_of(fixed) && (free > 0 || nodes == fixed);
    ensure!(fits, Dims, "{nodes} processes do not fill a grid with the dimensions {dims:?}");
    let rest = nodes / fixed;
    let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();

    // Beyond one for each prime factor, the rest are all 1.
    let mut search = Search { divisors, count: free.min(rest.ilog2() as usize + 1), chosen: Vec::new(), best: None };
    search.extend(rest, rest);
    let best = search.best.unwrap_or_default().into_iter().chain(std::iter::repeat(1));
    dims.iter_mut().filter(|dim| **dim == 0).zip(best).for_each(|(dim, factor)| *dim = factor);
    Ok(())
}

fn spread(factors: &[usize]) -> usize {
    factors.first().zip(factors.last()).map_or(0, |(largest, smallest)| largest - smallest)
}

/// Finds the factorisation with the least spread, and of those the one whose smallest factors are largest.
struct Search {
    divisors: Vec<usize>,
    count: usize,
    chosen: Vec<usize>,
    best: Option<Vec<usize>>,
}

impl Search {
    fn extend(&mut self, rest: usize, limit: usize) {
        let left = (self.count - self.chosen.len()) as u32;
        if left == 0 {
            let merit =
                |factors: &[usize]| (Reverse(spread(factors)), factors.iter().rev().copied().collect::<Vec<_>>());
            if self.best.as_deref().is_none_or(|best| merit(&self.chosen) > merit(best)) {
                self.best = Some(self.chosen.clone());
            }
            return;
        }
        for index in 0..self.divisors.partition_point(|&divisor| divisor <= limit.min(rest)) {
            let factor = self.divisors[index];
            if !rest.is_multiple_of(factor) || factor.saturating_pow(left) < rest {
                continue;
            }
            // To do as well, this and every later factor must be at least `least`.
            let largest = self.chosen.first().copied().unwrap_or(factor);
            let least = self.best.as_deref().map_or(0, |best| largest.saturating_sub(spread(best)));
            if factor >= least && least.saturating_pow(left - 1) <= rest / factor {
                self.chosen.push(factor);
                self.extend(rest / factor, factor);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(nodes: usize, mut dims: [usize; N]) -> Option<[usize; N]> {
        balance_dimensions(nodes, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn gives_the_standard_s_examples() {
        assert_eq!(balanced(6, [0, 0]), Some([3, 2]));
        assert_eq!(balanced(7, [0, 0]), Some([7, 1]));
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(7, [0, 3, 0]), None);
    }

    #[test]
    fn finds_what_a_greedy_choice_misses() {
        assert_eq!(balanced(72, [0, 0]), Some([9, 8]));
        assert_eq!(balanced(5040, [0; 3]), Some([21, 16, 15]));
        assert_eq!(balanced(98_784, [0; 5]), Some([14, 14, 9, 8, 7]));
        assert_eq!(balanced(360, [0; 3]), Some([10, 6, 6]));
        assert_eq!(balanced(1 << 30, [0; 40]).unwrap()[29..31], [2, 1]);
        assert_eq!(balanced(2_095_133_040, [0; 6]).unwrap().iter().product::<usize>(), 2_095_133_040);
    }
}
