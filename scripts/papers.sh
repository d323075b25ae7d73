#!/usr/bin/env bash
# Prints each paper's figures on UJIIndoorLoc beside our rerun of its method, and rssentry.
set -euo pipefail
rssentry=${CARGO_TARGET_DIR:-target}/release/rssentry
data=$(scripts/ujiindoorloc.sh)
"$rssentry" train "$data/trainingData.csv" --out "$data/model" >&2
"$rssentry" evaluate "$data/validationData.csv" --model "$data/model" --papers "$data/trainingData.csv"
