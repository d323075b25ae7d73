//! A k-minimum-values sketch, which counts distinct phones in bounded space.

use smallvec::SmallVec;

/// Keeps the `K` smallest hashes. The count is exact below `K`, and an estimate from there on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KmvSketch<const K: usize>(SmallVec<u32, 4>);

pub type SmallKmvSketch = KmvSketch<4>;
pub type LargeKmvSketch = KmvSketch<64>;

impl<const K: usize> KmvSketch<K> {
    pub fn from_hashes(hashes: impl IntoIterator<Item = u32>) -> Self {
        let mut sketch = Self::default();
        hashes.into_iter().for_each(|hash| sketch.insert(hash));
        sketch
    }

    /// In ascending order.
    pub fn hashes(&self) -> &[u32] {
        &self.0
    }

    pub fn insert(&mut self, hash: u32) {
        if let Err(index) = self.0.binary_search(&hash)
            && index < K
        {
            self.0.truncate(K - 1);
            self.0.insert(index, hash);
        }
    }

    pub fn merge<const OTHER_K: usize>(&mut self, other: &KmvSketch<OTHER_K>) {
        other.0.iter().for_each(|&hash| self.insert(hash));
    }

    pub fn estimate_count(&self) -> u32 {
        match self.0.get(K - 1) {
            Some(&kth_hash) => (u32::MAX / (kth_hash / (K as u32 - 1)).max(1)).max(K as u32),
            None => self.0.len() as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_ignores_duplicates_and_is_exact_below_k() {
        for expected in [0, 1, 63, 1000, 100_000] {
            let ids = (0..expected).chain(0..expected).map(|number| format!("p{number}"));
            let sketch =
                LargeKmvSketch::from_hashes(ids.map(|id| murmur2::murmur2(id.as_bytes(), 0)));
            let tolerance = if expected < 64 { 0 } else { expected * 3 / 10 };
            let actual = sketch.estimate_count();
            assert!(actual.abs_diff(expected) <= tolerance, "expected {expected}, got {actual}");
        }
    }
}
