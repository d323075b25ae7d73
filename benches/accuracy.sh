#!/usr/bin/env bash
# Scores the binary on UJIIndoorLoc with tools/score.py, and prints each metric's mean over three
# training and attack seeds. Arguments are passed to `replay`, as in
# `benches/accuracy.sh --window-tuples 1`. Requires jq.
set -euo pipefail
rssentry=${CARGO_TARGET_DIR:-target}/release/rssentry
data_directory=$(scripts/ujiindoorloc.sh)
export RUST_LOG=error
read -ra scenarios <<<"${SCENARIOS:-scans tracks mac-scattered:0-50 mac-scattered:50-100 mac-parked:0-50 \
mac-parked:50-100 mac-walker:0-50 ap-random:2 ap-random:3 ap-random:10 ap-replay:3 ap-replay:10 ap-silent:50}"

for seed in 1 2 3; do
  model=$data_directory/model-$seed
  [[ $model -nt $rssentry ]] || "$rssentry" train "$data_directory/trainingData.csv" --out "$model" --seed $seed >/dev/null
  python3 -B benches/tools/score.py --bin "sh -c 'exec $rssentry \"\$@\" $*' -" --model "$model" \
    --test "$data_directory/validationData.csv" --seed $seed "${scenarios[@]}"
done | jq -cs 'group_by(.scenario)[] | . as $runs | .[0] | with_entries(.key as $key |
  if $key == "scenario" then . else .value = ([$runs[][$key]] | add / length * 100 | round / 100) end)'
