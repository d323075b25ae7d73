#!/usr/bin/env bash
# Trains a model from each data set's AP coordinates alone, and prints its error on the test file.
set -euo pipefail
# shellcheck source=benches/data-sets.sh
source "$(dirname "$0")/data-sets.sh"

# Usage: evaluate_inventory NAME TEST_FILE SCENARIOS <INVENTORY_CSV
evaluate_inventory() {
  local name=$1 test_file=$2 scenario=$3
  cat >"$work_directory/aps.csv"
  echo 'inventory = "aps.csv"' >"$work_directory/site.toml"
  "$rssentry" train --site "$work_directory/site.toml" --out "$work_directory/$name" 2>/dev/null | sed -n "1s/^/$name: /p"
  "$rssentry" evaluate "$test_file" --model "$work_directory/$name" --scenario "$scenario" --json
}

# Usage: print_sod_inventory DATA_SET BUILDING
# Each AP has two survey columns, one for 2.4 GHz and one for 5 GHz.
print_sod_inventory() {
  echo name,x,y,floor,building,mac,second_mac
  gzip -dc "$sites/$1/access_points.csv.gz" | awk -F, -v OFS=, -v building="$2" \
    'NR > 1 { print "ap" $1, $2, $3, $4, building, $5, $7 }'
}

print_sod_inventory sod-hcxy 2 |
  evaluate_inventory sod-hcxy "$sites/sod-hcxy/Testing_HCXY_AP.csv.gz" scans
print_sod_inventory sod-cetc331 1 |
  evaluate_inventory sod-cetc331 "$sites/sod-cetc331/Testing_CETC331.csv.gz" scans
gzip -dc "$sites/ble-tracks/sensors.csv.gz" |
  evaluate_inventory ble-tracks "$sites/ble-tracks/tracks.csv.gz" scans,tracks
