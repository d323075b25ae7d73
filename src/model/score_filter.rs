//! Finds the few cells that score close to the maximum, without a branch for each of the others.

use multiversion::multiversion;

const LANE_COUNT: usize = 16;
const CELLS_PER_BLOCK: usize = u64::BITS as usize;
/// Multiplying eight bytes of 0 or 1 by this packs them into the bits of the product's top byte.
const BYTES_TO_BITS: u64 = 0x0102_0408_1020_4080;

/// A reusable mask with one byte per cell, padded to whole blocks.
pub struct ScoreFilter(Vec<[u8; CELLS_PER_BLOCK]>);

/// Unlike `f32::max`, this ignores NaN semantics and compiles to a single vector instruction.
fn select_max(left: f32, right: f32) -> f32 {
    if left > right { left } else { right }
}

/// Sets `mask` to 1 for each score above the maximum minus `margin`, and returns that threshold.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn fill_mask(scores: &[f32], margin: f32, mask: &mut [u8]) -> f32 {
    let (vectors, remainder) = scores.as_chunks::<LANE_COUNT>();
    let mut lane_maxima = [f32::MIN; LANE_COUNT];
    for vector in vectors {
        lane_maxima = std::array::from_fn(|lane| select_max(lane_maxima[lane], vector[lane]));
    }
    let threshold =
        lane_maxima.iter().chain(remainder).copied().fold(f32::MIN, select_max) - margin;
    for (flag, &score) in mask.iter_mut().zip(scores) {
        *flag = u8::from(score > threshold);
    }
    threshold
}

impl ScoreFilter {
    pub fn new(cell_count: usize) -> Self {
        Self(vec![[0; CELLS_PER_BLOCK]; cell_count.div_ceil(CELLS_PER_BLOCK)])
    }

    /// Calls `visit(cell_index, score - threshold)` for each score above the threshold, which is
    /// the maximum minus `margin`.
    pub fn for_each_near_max(
        &mut self,
        scores: &[f32],
        margin: f32,
        mut visit: impl FnMut(usize, f32),
    ) {
        let threshold = fill_mask(scores, margin, self.0.as_flattened_mut());
        let pack_bits = |&bytes| u64::from_le_bytes(bytes).wrapping_mul(BYTES_TO_BITS) >> 56;
        for (block_index, block) in self.0.iter().enumerate() {
            let mut bits =
                block.as_chunks().0.iter().rfold(0, |bits, bytes| bits << 8 | pack_bits(bytes));
            while bits != 0 {
                let cell_index = block_index * CELLS_PER_BLOCK + bits.trailing_zeros() as usize;
                visit(cell_index, scores[cell_index] - threshold);
                bits &= bits - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::{RngExt, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn matches_a_scalar_filter() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for cell_count in 1..200 {
            let mut filter = ScoreFilter::new(cell_count);
            for margin in [20.0, 3.0, 0.1] {
                let scores = (0..cell_count).map(|_| rng.random_range(-9.0..1.0_f32)).collect_vec();
                let threshold = scores.iter().copied().fold(f32::MIN, f32::max) - margin;
                let expected = scores.iter().positions(|&score| score > threshold).collect_vec();
                let mut actual = Vec::new();
                filter.for_each_near_max(&scores, margin, |cell_index, _| actual.push(cell_index));
                assert_eq!(actual, expected);
            }
        }
    }
}
