#!/usr/bin/env bash
# Trains on each public data set with default settings, and prints its errors. Requires jq.
set -euo pipefail
# shellcheck source=benches/data-sets.sh
source "$(dirname "$0")/data-sets.sh"

# Usage: train_and_evaluate NAME SURVEY_FILE TEST_FILE SCENARIOS
train_and_evaluate() {
  train_models "$1" "$2"
  evaluate_models "$1" "$3" "$4"
}

for name in lib1 tut3 tut5 tut7; do
  train_and_evaluate "$name" "$sites/$name/train.csv.gz" "$sites/$name/test.csv.gz" scans
done
train_and_evaluate cetc "$sites"/sod-cetc331/{Training,Testing}_CETC331.csv.gz scans
train_and_evaluate hcxy "$sites"/sod-hcxy/{Training_HCXY_AP_30,Testing_HCXY_AP}.csv.gz scans

train_ble_models
evaluate_models ble "$sites/ble-tracks/tracks.csv.gz" scans,tracks

filter_rows "$sites/ms-mall-walks/scans.csv.gz" "% 5 != 0" >"$work_directory/mall.csv"
filter_rows "$sites/ms-mall-walks/scans.csv.gz" "% 5 == 0" >"$work_directory/mall-test.csv"
train_and_evaluate mall "$work_directory/mall.csv" "$work_directory/mall-test.csv" scans,tracks
