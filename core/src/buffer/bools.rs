//! Truth values, for a language in which they must be 0 or 1.

use super::{Buffer, Pipeline, STAGE};
use crate::datatype::Datatype;
use crate::datatype::predefined::Family;

impl Buffer<'_> {
    /// Turns each truth value of one byte that is not 0 into 1. The data's signature repeats that of an `item`.
    pub fn normalize_bools(&self, item: &Datatype) {
        let (mut highest, period) = (Vec::new(), item.size().max(1));
        item.for_each_scalar(1, &mut |scalar, count| {
            let is_bool = scalar.family == Family::Logical && scalar.size == 1;
            highest.resize(highest.len() + count * scalar.size, if is_bool { 1 } else { u8::MAX });
        });
        let highest = highest.repeat(self.len().min(STAGE).div_ceil(period));
        let (data, mut stage) = (Pipeline::up_to(self, self.len()), vec![0; highest.len()]);
        for offset in (0..self.len()).step_by(stage.len().max(1)) {
            let bytes = &mut stage[..highest.len().min(self.len() - offset)];
            data.pack(offset, bytes);
            if bytes.iter().zip(&highest).fold(false, |is_any_high, (byte, highest)| is_any_high | (byte > highest)) {
                bytes.iter_mut().zip(&highest).for_each(|(byte, &highest)| *byte = highest.min(*byte));
                self.unpack(offset, bytes);
            }
        }
    }
}
