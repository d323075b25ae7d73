#!/usr/bin/env bash
# Scores each method of `outages` on ten simulated histories, and prints each metric's mean and
# minimum. Requires jq.
set -euo pipefail
rssentry=${CARGO_TARGET_DIR:-target}/release/rssentry

for method in baseline dbscan plane; do
  for seed in {1..10}; do
    python3 -B benches/tools/outages.py --bin "$rssentry" --seed "$seed" -- --method $method
  done | jq -cs --arg method $method '. as $runs | {$method} + (.[0] | with_entries(.key as $key |
    .value = ([$runs[][$key]] | {mean: (add / length * 100 | round / 100), worst: min})))'
done
