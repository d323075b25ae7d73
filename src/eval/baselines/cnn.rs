//! The MAC-spoofing paper's floor classifier: two convolutions, max pooling and a linear layer.
//!
//! The paper specifies the kernel size, stride, optimizer and epoch count. It does not specify the
//! filter counts, padding or batch size.

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::nn::Linear;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use itertools::Itertools;
use rand::seq::SliceRandom;

use crate::eval::ScenarioStream;
use crate::model::{build_linear_layer, build_matrix, tensor_to_vec};
use crate::sim::{SeededRng, create_rng};
use crate::site::{Location, Scan, Survey};
use crate::wire::Millis;

/// The maximum time between the first and last row of an image.
const WINDOW_MS: Millis = 60_000;
/// The RSS that is normalized to 0, the value of an AP that is absent from a scan.
const MISSING_AP_DBM: f32 = -110.0;
const FILTER_COUNTS: [usize; 2] = [16, 32];
/// The number of inputs of a 2 x 2 kernel, per channel.
const KERNEL_AREA: usize = 4;
/// Two convolutions with kernel size 2 and stride 2 reduce a square of this side to one value.
const PATCH_SIDE: usize = 4;
const BATCH_SIZE: usize = 32;
const LEARNING_RATE: f64 = 0.001;

/// A building index and a floor.
type Level = (u16, i16);

/// Averages the normalized RSS of `scans` into one image row of `width` columns.
pub fn build_mean_row(scans: &[&Scan], width: usize) -> Vec<f32> {
    let mut row = vec![0.0; width];
    for reading in scans.iter().flat_map(|scan| &scan.readings) {
        row[usize::from(reading.ap)] +=
            (1.0 - f32::from(reading.dbm) / MISSING_AP_DBM) / scans.len() as f32;
    }
    row
}

/// The stride equals the kernel size, so each convolution is one matrix product.
#[derive(Module, Debug)]
struct Layers {
    first_convolution: Linear,
    second_convolution: Linear,
    classifier: Linear,
}

impl Layers {
    fn new(width: usize, class_count: usize, rng: &mut SeededRng, device: &Device) -> Self {
        let [first_filters, second_filters] = FILTER_COUNTS;
        let mut build_layer = |input_size, output_size| {
            build_linear_layer(input_size, output_size, true, rng, device)
        };
        Self {
            first_convolution: build_layer(KERNEL_AREA, first_filters),
            second_convolution: build_layer(KERNEL_AREA * first_filters, second_filters),
            classifier: build_layer(width / PATCH_SIDE / 2 * second_filters, class_count),
        }
    }

    /// Each image has at most `PATCH_SIDE` rows, and is padded with zeros.
    fn compute_logits(&self, images: &[Vec<&[f32]>]) -> Tensor<2> {
        let [first_filters, second_filters] = FILTER_COUNTS;
        let width = images[0][0].len();
        let mut patches = vec![0.0; images.len() * PATCH_SIDE * width];
        for (image, image_patches) in
            images.iter().zip(patches.chunks_exact_mut(PATCH_SIDE * width))
        {
            for (y, row) in image.iter().enumerate() {
                for (x, &value) in row.iter().enumerate() {
                    image_patches[to_patch_order_index(x, y)] = value;
                }
            }
        }
        let patch_count = images.len() * width / PATCH_SIDE;
        let input =
            build_matrix(patches, KERNEL_AREA, &self.first_convolution.weight.lazy_device());
        let first_output = relu(self.first_convolution.forward(input))
            .reshape([patch_count, KERNEL_AREA * first_filters]);
        let patch_pairs = relu(self.second_convolution.forward(first_output))
            .reshape([patch_count / 2, 2 * second_filters]);
        let [left, right] =
            [0, second_filters].map(|start| patch_pairs.clone().narrow(1, start, second_filters));
        // max(left, right)
        let pooled = left.clone() + relu(right - left);
        self.classifier
            .forward(pooled.reshape([images.len(), width / PATCH_SIDE / 2 * second_filters]))
    }
}

/// Orders pixels by 4 x 4 patch, then by 2 x 2 block within it, then row by row within the block.
fn to_patch_order_index(x: usize, y: usize) -> usize {
    let patch_index = x / PATCH_SIDE;
    let block_index = y / 2 * 2 + x % PATCH_SIDE / 2;
    let pixel_index = y % 2 * 2 + x % 2;
    (patch_index * KERNEL_AREA + block_index) * KERNEL_AREA + pixel_index
}

struct TrainingExample {
    rows: Vec<Vec<f32>>,
    class: i64,
}

pub struct FloorCnn {
    layers: Layers,
    window_rows: usize,
    width: usize,
    /// By class.
    levels: Vec<Level>,
}

impl FloorCnn {
    /// `stream` is built from `survey`, each level of which becomes a class.
    pub fn train_on_stream(
        survey: &Survey,
        stream: &ScenarioStream,
        window_rows: usize,
        epoch_count: usize,
        seed: u64,
    ) -> Result<Self> {
        let rng = &mut create_rng(seed, "papers");
        let width = stream.aps.len().next_multiple_of(2 * PATCH_SIDE);
        let scans = survey.scans.iter();
        let levels = scans.map(|scan| scan.location.level()).sorted().dedup().collect_vec();
        let mut examples = build_examples(stream, window_rows, width, &levels);
        ensure!(
            !examples.is_empty(),
            "cannot train the papers' CNN: the survey has no {window_rows} scans of one phone \
             within {WINDOW_MS} ms"
        );

        let device = Device::flex().autodiff();
        let mut layers = Layers::new(width, levels.len(), rng, &device);
        let mut optimizer = AdamConfig::new().init();
        let cross_entropy = CrossEntropyLossConfig::new().init(&device);
        for _ in 0..epoch_count {
            examples.shuffle(rng);
            for batch in examples.chunks(BATCH_SIZE) {
                let images = batch
                    .iter()
                    .map(|example| example.rows.iter().map(Vec::as_slice).collect())
                    .collect_vec();
                let classes = batch.iter().map(|example| example.class).collect_vec();
                let targets = Tensor::from_data(&classes[..], &device);
                let loss = cross_entropy.forward(layers.compute_logits(&images), targets);
                let gradients = GradientsParams::from_grads(loss.backward(), &layers);
                layers = optimizer.step(LEARNING_RATE, layers, gradients);
            }
        }
        Ok(Self { layers: layers.valid(), window_rows, width, levels })
    }

    /// Predicts a floor after each of one phone's `scans`; x and y are NaN. Each row is the mean of
    /// the last `averaged_scan_count` scans. A window with too few rows repeats its oldest row.
    pub fn predict_floors(
        &self,
        scans: &[&Scan],
        averaged_scan_count: usize,
    ) -> Vec<Option<Location>> {
        let rows = (1..=scans.len())
            .map(|end| {
                build_mean_row(&scans[end.saturating_sub(averaged_scan_count)..end], self.width)
            })
            .collect_vec();
        let build_image = |newest_index: usize| {
            let newest_ms = scans[newest_index].ts_or_zero();
            let oldest_index =
                scans.partition_point(|scan| newest_ms - scan.ts_or_zero() > WINDOW_MS);
            (0..self.window_rows)
                .rev()
                .map(|age| &rows[newest_index.saturating_sub(age).max(oldest_index)][..])
                .collect()
        };
        let images = (0..scans.len()).map(build_image).collect_vec();
        let logits = images
            .chunks(BATCH_SIZE)
            .flat_map(|batch| tensor_to_vec(self.layers.compute_logits(batch)))
            .collect_vec();
        let to_location = |image_logits: &[f32]| {
            let class = image_logits.iter().position_max_by(|a, b| a.total_cmp(b))?;
            let (building, floor) = self.levels[class];
            Some(Location { building, floor, x: f64::NAN, y: f64::NAN })
        };
        logits.chunks(self.levels.len()).map(to_location).collect()
    }
}

/// Splits each phone's scans into windows of `window_rows`. A window's class is the level of the
/// phone's latest genuine scan.
fn build_examples(
    stream: &ScenarioStream,
    window_rows: usize,
    width: usize,
    levels: &[Level],
) -> Vec<TrainingExample> {
    let mut examples = Vec::new();
    for phone in stream.iter_phones() {
        let mut true_level = phone[0].scan.location.level();
        for window in phone.chunks_exact(window_rows) {
            if let Some(genuine) = window.iter().rfind(|sent| !sent.is_fake) {
                true_level = genuine.scan.location.level();
            }
            if window[window_rows - 1].scan.ts_or_zero() - window[0].scan.ts_or_zero() <= WINDOW_MS
            {
                examples.push(TrainingExample {
                    rows: window.iter().map(|sent| build_mean_row(&[&sent.scan], width)).collect(),
                    class: levels.partition_point(|&level| level < true_level) as i64,
                });
            }
        }
    }
    examples
}
