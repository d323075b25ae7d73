//! The CNN over a phone's T x W image: row convolutions, then a learned pooling over time.
//!
//! The order of the APs is arbitrary, so the first kernel spans a whole row. Every kernel is one
//! row high, which makes each convolution a matrix product and lets a row's embedding be cached
//! from one window to the next. Pooling averages the rows, weighted by their age and by their
//! difference from the newest row.

use burn::module::{Module, Param};
use burn::nn::{LayerNorm, LayerNormConfig, Linear};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Int, Tensor, TensorData};
use rand::{Rng, RngExt};

use super::sparse_block::split_into_blocks;
use crate::site::Reading;
use crate::wire::Millis;

const FIRST_CHANNELS: usize = 128;
const SECOND_CHANNELS: usize = 128;
const POOLING_CHANNELS: usize = 16;
pub const EMBEDDING_SIZE: usize = 64;
/// A row's age is encoded as `scale / (scale + age)` for each of these scales.
const AGE_SCALES_MS: [f32; 3] = [2_000.0, 8_000.0, 30_000.0];

/// Rows per forward pass, chosen to fit the CPU cache. Passes of different sizes round differently,
/// so shorter batches are padded: a row's result must not depend on the rest of its batch.
pub const BATCH_SIZE: usize = 48;

/// A matrix product over at most this many columns is summed sequentially. So the zero columns
/// that other rows add to a row's block do not change its rounding.
const MAX_BLOCK_COLUMNS: usize = 256;

/// The output of the row convolutions for one tuple.
pub type Embedding = [f32; EMBEDDING_SIZE];

/// The field names are the keys of the weights in `network.bpk`, and must not change.
#[derive(Module, Debug)]
pub struct Network {
    /// The 1 x W convolution.
    across_aps: Linear,
    norm: LayerNorm,
    /// The first 1 x 1 convolution.
    second: Linear,
    /// The second 1 x 1 convolution, which outputs the embedding.
    embed: Linear,
    /// Pooling: projects the absolute difference between a row and the newest row.
    disagreement: Linear,
    /// Pooling: projects a row's encoded age.
    age: Linear,
    /// Pooling: outputs the logarithm of a row's weight.
    row_weight: Linear,
    /// The output layer, with one score per cell.
    cells: Linear,
}

/// `values` is row-major.
pub fn build_matrix(values: Vec<f32>, column_count: usize, device: &Device) -> Tensor<2> {
    let row_count = values.len() / column_count;
    Tensor::from_data(TensorData::new(values, [row_count, column_count]), device)
}

pub fn tensor_to_vec<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().expect("the CPU backend stores f32 in memory")
}

/// Draws the initial weights from `rng`, because burn's own generator is shared between threads
/// and so not reproducible.
pub fn build_linear_layer(
    input_count: usize,
    output_count: usize,
    has_bias: bool,
    rng: &mut impl Rng,
    device: &Device,
) -> Linear {
    let bound = (input_count as f32).sqrt().recip();
    let weights =
        (0..input_count * output_count).map(|_| rng.random_range(-bound..bound)).collect();
    Linear {
        weight: Param::from_tensor(build_matrix(weights, output_count, device)),
        bias: has_bias.then(|| Param::from_tensor(Tensor::zeros([output_count], device))),
    }
}

/// A batch of windows (images) whose rows are embeddings.
pub struct PoolingInput {
    older_rows_per_window: usize,
    newest_embeddings: Vec<f32>,
    older_embeddings: Vec<f32>,
    encoded_ages: Vec<f32>,
    /// For each older row: 1 if it is set, 0 if it is padding.
    row_mask: Vec<f32>,
}

impl PoolingInput {
    /// Every row starts as padding.
    pub fn new(window_count: usize, rows_per_window: usize) -> Self {
        let older_rows_per_window = rows_per_window.max(2) - 1;
        let older_row_count = window_count * older_rows_per_window;
        Self {
            older_rows_per_window,
            newest_embeddings: vec![0.0; window_count * EMBEDDING_SIZE],
            older_embeddings: vec![0.0; older_row_count * EMBEDDING_SIZE],
            encoded_ages: vec![0.0; older_row_count * AGE_SCALES_MS.len()],
            row_mask: vec![0.0; older_row_count],
        }
    }

    /// Row 0 is the newest, and `age_ms` is relative to it.
    pub fn set_row(
        &mut self,
        window_index: usize,
        row_index: usize,
        age_ms: Millis,
        embedding: &Embedding,
    ) {
        let Some(older_row_index) = row_index.checked_sub(1) else {
            self.newest_embeddings.as_chunks_mut().0[window_index] = *embedding;
            return;
        };
        let flat_index = window_index * self.older_rows_per_window + older_row_index;
        self.older_embeddings.as_chunks_mut().0[flat_index] = *embedding;
        self.encoded_ages.as_chunks_mut().0[flat_index] =
            AGE_SCALES_MS.map(|scale_ms| scale_ms / (scale_ms + age_ms as f32));
        self.row_mask[flat_index] = 1.0;
    }
}

impl Network {
    pub fn new(ap_count: usize, cell_count: usize, rng: &mut impl Rng, device: &Device) -> Self {
        let mut build_layer = |input_count, output_count, has_bias| {
            build_linear_layer(input_count, output_count, has_bias, rng, device)
        };
        Self {
            across_aps: build_layer(ap_count, FIRST_CHANNELS, true),
            norm: LayerNormConfig::new(FIRST_CHANNELS).init(device),
            second: build_layer(FIRST_CHANNELS, SECOND_CHANNELS, true),
            embed: build_layer(SECOND_CHANNELS, EMBEDDING_SIZE, true),
            disagreement: build_layer(EMBEDDING_SIZE, POOLING_CHANNELS, false),
            age: build_layer(AGE_SCALES_MS.len(), POOLING_CHANNELS, true),
            row_weight: build_layer(POOLING_CHANNELS, 1, true),
            cells: build_layer(EMBEDDING_SIZE, cell_count, false),
        }
    }

    pub fn device(&self) -> Device {
        self.cells.weight.lazy_device()
    }

    /// Applies the 1 x W convolution and the two 1 x 1 convolutions. Returns one embedding per tuple.
    pub fn convolve_rows(&self, tuples: &[&[Reading]]) -> Tensor<2> {
        let device = self.device();
        let kernel = self.across_aps.weight.val();
        // Each block adds a gradient of the kernel's full size, so training uses a single block.
        let max_columns = if device.is_autodiff() { usize::MAX } else { MAX_BLOCK_COLUMNS };
        let products = split_into_blocks(tuples, kernel.dims()[0], max_columns).map(|block| {
            let column_count = block.columns.len();
            let columns = Tensor::<1, Int>::from_data(
                TensorData::new(block.columns, [column_count]),
                &device,
            );
            build_matrix(block.pixels, column_count, &device)
                .matmul(kernel.clone().select(0, columns))
        });
        let bias = self.across_aps.bias.as_ref().expect("`across_aps` is built with a bias").val();
        let hidden = relu(self.norm.forward(Tensor::cat(products.collect(), 0) + bias.unsqueeze()));
        self.embed.forward(relu(self.second.forward(hidden)))
    }

    /// Pools each window into one embedding. A window with one row yields that row unchanged.
    pub fn pool_windows(&self, input: PoolingInput) -> Tensor<2> {
        let device = self.device();
        let window_count = input.newest_embeddings.len() / EMBEDDING_SIZE;
        let row_count = input.older_rows_per_window;
        let newest = build_matrix(input.newest_embeddings, EMBEDDING_SIZE, &device);
        let older = build_matrix(input.older_embeddings, EMBEDDING_SIZE, &device);
        let deltas = older.reshape([window_count, row_count, EMBEDDING_SIZE])
            - newest.clone().unsqueeze_dim(1);
        let flat_deltas = deltas.clone().reshape([window_count * row_count, EMBEDDING_SIZE]);
        let ages = build_matrix(input.encoded_ages, AGE_SCALES_MS.len(), &device);
        let hidden = relu(self.disagreement.forward(flat_deltas.abs()) + self.age.forward(ages));
        let log_weights = self.row_weight.forward(hidden).clamp_max(10.0);
        let weights = log_weights.exp().reshape([window_count, row_count])
            * build_matrix(input.row_mask, row_count, &device);
        // The newest row has weight 1.
        let normalized_weights = weights.clone() / (weights.sum_dim(1) + 1.0);
        let mean_delta = (deltas * normalized_weights.unsqueeze_dim(2)).sum_dim(1);
        newest + mean_delta.reshape([window_count, EMBEDDING_SIZE])
    }

    /// The logit of each cell, for each embedding.
    pub fn score_cells(&self, embeddings: Tensor<2>) -> Tensor<2> {
        self.cells.forward(embeddings)
    }

    /// Disables gradients for every layer except the pooling layers.
    pub fn with_rows_frozen(self) -> Self {
        Self {
            across_aps: self.across_aps.no_grad(),
            norm: self.norm.no_grad(),
            second: self.second.no_grad(),
            embed: self.embed.no_grad(),
            cells: self.cells.no_grad(),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::module::conv2d;
    use burn::tensor::ops::ConvOptions;
    use itertools::Itertools;
    use rand::SeedableRng;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;
    use crate::model::signal::compute_pixels;
    use crate::site::ApIndex;

    const AP_COUNT: usize = 520;

    fn build_network() -> (Network, Xoshiro256PlusPlus) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        (Network::new(AP_COUNT, 10, &mut rng, &Device::flex()), rng)
    }

    fn generate_tuple(reading_count: usize, rng: &mut impl Rng) -> Vec<Reading> {
        let aps = rand::seq::index::sample(rng, AP_COUNT, reading_count).into_iter().sorted();
        aps.map(|ap| Reading { ap: ap as ApIndex, dbm: rng.random_range(-95..-30) }).collect()
    }

    fn apply_conv2d(image: Tensor<4>, layer: &Linear, kernel_width: usize) -> Tensor<4> {
        let [input_count, output_count] = layer.weight.val().dims();
        let kernel_shape = [output_count, input_count / kernel_width, 1, kernel_width];
        let kernel = layer.weight.val().transpose().reshape(kernel_shape);
        let bias = layer.bias.as_ref().map(Param::val);
        conv2d(image, kernel, bias, ConvOptions::new([1, 1], [0, 0], [1, 1], 1))
    }

    #[test]
    fn matrix_products_equal_conv2d() {
        let (network, mut rng) = build_network();
        let tuples = [0, 1, 100, 200, AP_COUNT, 30].map(|length| generate_tuple(length, &mut rng));
        let mut image = vec![0.0; tuples.len() * AP_COUNT];
        for (row, tuple) in image.chunks_mut(AP_COUNT).zip(&tuples) {
            compute_pixels(tuple).for_each(|(ap, pixel)| row[ap] = pixel);
        }
        let image = build_matrix(image, AP_COUNT, &Device::flex()).reshape([2, 1, 3, AP_COUNT]);
        let first = apply_conv2d(image, &network.across_aps, AP_COUNT);
        let first = relu(network.norm.forward(first.swap_dims(1, 3)).swap_dims(1, 3));
        let second = relu(apply_conv2d(first, &network.second, 1));
        let expected = tensor_to_vec(apply_conv2d(second, &network.embed, 1).permute([0, 2, 3, 1]));
        let actual = tensor_to_vec(network.convolve_rows(&tuples.each_ref().map(Vec::as_slice)));
        assert_eq!(actual.len(), 2 * 3 * EMBEDDING_SIZE);
        assert!(expected.iter().zip(actual).all(|(left, right)| (left - right).abs() < 1e-4));
    }

    #[test]
    fn embedding_is_independent_of_the_rest_of_the_batch() {
        let (network, mut rng) = build_network();
        let embed_batch = |tuples: &[&[Reading]]| tensor_to_vec(network.convolve_rows(tuples));
        for max_length in [2, 40, 300, AP_COUNT] {
            let tuples = [(); BATCH_SIZE]
                .map(|()| generate_tuple(rng.random_range(0..=max_length), &mut rng));
            let embeddings = embed_batch(&tuples.each_ref().map(Vec::as_slice));
            for (tuple, expected) in tuples.iter().zip(embeddings.chunks(EMBEDDING_SIZE)) {
                let mut padded_batch = [&[][..]; BATCH_SIZE];
                padded_batch[0] = tuple;
                let actual = embed_batch(&padded_batch);
                assert_eq!(&actual[..EMBEDDING_SIZE], expected, "{} APs", tuple.len());
            }
        }
    }

    #[test]
    fn pooling_ignores_padding_and_depends_on_age() {
        let (network, mut rng) = build_network();
        let [newest, older]: [Embedding; 2] =
            [(); 2].map(|()| std::array::from_fn(|_| rng.random()));
        let mut input = PoolingInput::new(3, 3);
        (0..3).for_each(|window_index| input.set_row(window_index, 0, 0, &newest));
        input.set_row(1, 1, 1_000, &older);
        input.set_row(2, 1, 50_000, &older);
        let pooled = tensor_to_vec(network.pool_windows(input));
        let pooled = pooled.as_chunks::<EMBEDDING_SIZE>().0;
        assert_eq!(pooled[0], newest);
        assert_ne!(pooled[1], newest);
        assert_ne!(pooled[1], pooled[2]);
    }
}
