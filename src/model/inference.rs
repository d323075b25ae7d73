//! Runs the network on single tuples, in zero-padded batches of [`BATCH_SIZE`] rows.

use super::cells::{Cells, Estimate};
use super::network::{BATCH_SIZE, EMBEDDING_SIZE, Embedding, Network, build_matrix, tensor_to_vec};
use crate::site::Reading;

/// The network's outputs, one of each per input tuple, in input order.
pub struct Inference {
    pub embeddings: Vec<Embedding>,
    pub estimates: Vec<Estimate>,
}

pub fn compute_embeddings(network: &Network, tuples: &[&[Reading]]) -> Vec<Embedding> {
    let mut embeddings = Vec::with_capacity(tuples.len());
    for batch in tuples.chunks(BATCH_SIZE) {
        let mut padded_batch = [&[][..]; BATCH_SIZE];
        padded_batch[..batch.len()].copy_from_slice(batch);
        let rows = tensor_to_vec(network.convolve_rows(&padded_batch));
        embeddings.extend_from_slice(&rows.as_chunks::<EMBEDDING_SIZE>().0[..batch.len()]);
    }
    embeddings
}

/// Locates each tuple independently of the others.
pub fn run_inference(network: &Network, cells: &Cells, tuples: &[&[Reading]]) -> Inference {
    let embeddings = compute_embeddings(network, tuples);
    let mut estimates = Vec::with_capacity(embeddings.len());
    for batch in embeddings.chunks(BATCH_SIZE) {
        let mut rows = batch.as_flattened().to_vec();
        rows.resize(BATCH_SIZE * EMBEDDING_SIZE, 0.0);
        let scores = network.score_cells(build_matrix(rows, EMBEDDING_SIZE, &network.device()));
        estimates.extend(cells.compute_estimates(scores, batch.len()));
    }
    Inference { embeddings, estimates }
}
