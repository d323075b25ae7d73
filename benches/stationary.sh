#!/usr/bin/env bash
# Replays real stationary devices in a grid of 10 m zones, and prints the mean number of zone
# entries per device. Requires jq.
set -euo pipefail
# shellcheck source=benches/data-sets.sh
source "$(dirname "$0")/data-sets.sh"

for x in {-10..70..10}; do
  for y in {-10..70..10}; do
    printf '[[zone]]\nname = "%s"\npolygon = [[%d, %d], [%d, %d], [%d, %d], [%d, %d]]\n' "$x,$y" \
      "$x" "$y" $((x + 10)) "$y" $((x + 10)) $((y + 10)) "$x" $((y + 10))
  done
done >"$work_directory/site.toml"

# Usage: count_entries MODEL_NAME TEST_FILE
count_entries() {
  gzip -dc "$2" | convert_to_records >"$work_directory/records.jsonl"
  for seed in "${seeds[@]}"; do
    "$rssentry" replay "$work_directory/records.jsonl" --model "$models/$1$seed" --site "$work_directory/site.toml" |
      jq -s '(map(select(.change == "enter")) | length) / (map(.phone | values) | unique | length)'
  done | jq -cs --arg set "$1" '{$set, entries_per_device: (add / length * 100 | round / 100)}'
}

train_models cu "$sites/cu-wifi-monitors/survey.csv.gz"
count_entries cu "$sites/cu-wifi-monitors/walks.csv.gz"
train_ble_models
count_entries ble "$sites/ble-tracks/still.csv.gz"
