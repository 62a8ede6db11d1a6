//! The notation for which node each rank is on: `(vector,(first node,nodes,ranks on each),...)`.
//!
//! The list repeats until every rank has a node. Newer versions of Hydra also write a bare node number for one rank,
//! and `[...]xN` for N repeats.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

const MAX_NESTING: u32 = 16;

/// The node of each of `size` ranks, numbered from 0 as they first appear, or `None` if `text` is not a mapping.
pub fn parse(text: &str, size: usize) -> Option<Vec<u32>> {
    let mut rest = text.strip_prefix("(vector,")?;
    let nodes = list(&mut rest, size, MAX_NESTING)?;
    (rest == ")" && !nodes.is_empty()).then(|| renumber(nodes.into_iter().cycle().take(size)))
}

/// Writes the node of each rank in the notation.
pub fn format(nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => *count += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    // Ranks dealt out in turn repeat one block, which the notation implies.
    blocks.truncate(if blocks.iter().all(|block| *block == blocks[0]) { 1 } else { blocks.len() });
    let mut text = "(vector".to_owned();
    for (first, count, each) in blocks {
        write!(text, ",({first},{count},{each})").expect("a string has room");
    }
    text + ")"
}

/// Numbers things from 0 as they first appear.
pub fn renumber<T: Eq + Hash>(nodes: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |node| {
        let next = numbers.len() as u32;
        *numbers.entry(node).or_insert(next)
    };
    nodes.into_iter().map(number).collect()
}

/// Expands items up to a closing bracket, keeping the first `limit` ranks.
fn list(rest: &mut &str, limit: usize, nesting: u32) -> Option<Vec<u64>> {
    let mut nodes = Vec::new();
    loop {
        let room = limit - nodes.len();
        if skip(rest, "(").is_some() {
            let (first, count, each) = (number(rest, ",")?, number(rest, ",")?, number(rest, ")")?);
            nodes.extend((0..count * each).take(room).map(|rank| first + rank / each));
        } else if skip(rest, "[").is_some() {
            let repeated = list(rest, room, nesting.checked_sub(1)?)?;
            skip(rest, "]x")?;
            let length = repeated.len().saturating_mul(number(rest, "")? as usize);
            nodes.extend(repeated.into_iter().cycle().take(length.min(room)));
        } else {
            nodes.extend(Some(number(rest, "")?).filter(|_| room > 0));
        }
        if skip(rest, ",").is_none() {
            return Some(nodes);
        }
    }
}

fn skip(rest: &mut &str, prefix: &str) -> Option<()> {
    *rest = rest.strip_prefix(prefix)?;
    Some(())
}

fn number(rest: &mut &str, then: &str) -> Option<u64> {
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    *rest = after.strip_prefix(then)?;
    digits.parse::<u32>().ok().map(u64::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn blocks_repeats_and_bare_numbers() {
        assert_eq!(parse("(vector,(0,2,2))", 6).unwrap(), [0, 0, 1, 1, 0, 0]);
        assert_eq!(parse("(vector,(3,1,2),(7,2,1))", 4).unwrap(), [0, 0, 1, 2]);
        assert_eq!(parse("(vector,[0,(1,1,2)]x2,2)", 7).unwrap(), [0, 1, 1, 0, 1, 1, 2]);
        assert_eq!(parse("(vector,(0,4000000000,4000000000))", 2).unwrap(), [0, 0]);
    }

    #[test]
    fn nonsense_is_no_mapping() {
        for text in ["", "(vector)", "(vector,(0,0,0))", "(vector,(0,1))", "(vector,(0,1,1)", "(vector,[0]x)"] {
            assert_eq!(parse(text, 4), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_layout_survives(nodes in prop::collection::vec(0..4u32, 1..24)) {
            let nodes = renumber(nodes);
            prop_assert_eq!(parse(&format(&nodes), nodes.len()), Some(nodes));
        }
    }
}
