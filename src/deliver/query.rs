//! Parameter and result types that queries on the live state and on history have in common.

/// Selects a building, a floor number, or both. `None` matches any value.
#[derive(Clone, Copy)]
pub struct FloorFilter<'a> {
    pub building: Option<&'a str>,
    pub floor: Option<i16>,
}

impl FloorFilter<'_> {
    pub fn matches(self, building: Option<&str>, floor: Option<i16>) -> bool {
        (self.building.is_none() || self.building == building)
            && (self.floor.is_none() || self.floor == floor)
    }
}

/// The first results of a query.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The number of matches, including those beyond the limit.
    pub total_count: usize,
}

impl<T> Page<T> {
    /// Counts all `matches`, and converts the first `limit` of them with `to_item`.
    pub fn from_matches<M>(
        mut matches: impl Iterator<Item = M>,
        limit: usize,
        to_item: impl FnMut(M) -> T,
    ) -> Self {
        let items: Vec<T> = matches.by_ref().take(limit).map(to_item).collect();
        Self { total_count: items.len() + matches.count(), items }
    }
}
