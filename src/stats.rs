//! Descriptive statistics of a sample. Each function returns `None` for an empty sample.

pub fn mean(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0), |(sum, count), value| (sum + f64::from(value), count + 1));
    (count > 0).then(|| (sum / f64::from(count)) as f32)
}

/// The percentage of `flags` that are true, from 0 to 100.
pub fn percent_true(flags: impl IntoIterator<Item = bool>) -> Option<f32> {
    mean(flags.into_iter().map(|flag| 100.0 * f32::from(flag)))
}

/// The upper of the two middle values if their number is even.
pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    quantile(values, 0.5)
}

/// The value at rank `fraction` (0 to 1) in ascending order, without interpolation.
pub fn quantile(values: impl IntoIterator<Item = f32>, fraction: f32) -> Option<f32> {
    let mut values: Vec<f32> = values.into_iter().collect();
    let last_index = values.len().checked_sub(1)?;
    let index = ((values.len() as f32 * fraction) as usize).min(last_index);
    Some(*values.select_nth_unstable_by(index, f32::total_cmp).1)
}
