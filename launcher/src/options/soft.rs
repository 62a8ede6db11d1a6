//! The standard's `-soft`: the numbers of ranks that a program can do with.

use crate::Result;

/// The first, the last and the stride of each triplet.
pub(crate) struct SoftSizes(Vec<[i64; 3]>);

impl SoftSizes {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let number = |text: &str| text.trim().parse::<i32>().ok().map(i64::from);
        let triplet = |item: &str| match item.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
            [size] => Some([size, size, 1]),
            [first, last] => Some([first, last, 1]),
            [first, last, stride] if stride != 0 => Some([first, last, stride]),
            _ => None,
        };
        text.split(',').map(triplet).collect::<Option<_>>().map(Self).ok_or("give sizes such as 1:4,8:64:8".into())
    }

    /// The greatest from 1 to `most`.
    pub(crate) fn best(&self, most: u32) -> Result<u32> {
        let allows = |size: i64, &[first, last, stride]: &[i64; 3]| {
            (first.min(last)..=first.max(last)).contains(&size) && (size - first) % stride == 0
        };
        let best = (1..=most).rev().find(|&size| self.0.iter().any(|triplet| allows(size.into(), triplet)));
        best.ok_or_else(|| format!("-soft allows no number of ranks from 1 to {most}"))
    }
}
