#!/usr/bin/env bash
# Scores the model of uminho-drift's survey on each later day. The last two days are also scored
# with a model that is refreshed from the recorded day before. Requires jq.
set -euo pipefail
# shellcheck source=benches/data-sets.sh
source "$(dirname "$0")/data-sets.sh"
directory=$sites/uminho-drift

# The phone column names the day.
mapfile -t days < <(gzip -dc "$directory/walks.csv.gz" | awk -F, 'NR > 1 { print $2 }' | sort -u)
train_models um "$directory/survey.csv.gz"
for day in "${days[@]}"; do
  gzip -dc "$directory/walks.csv.gz" | awk -F, -v day="$day" 'NR == 1 || $2 == day' >"$work_directory/$day.csv"
  evaluate_models um "$work_directory/$day.csv" tracks
done
for index in -2 -1; do
  recent_day=${days[index - 1]}
  convert_to_records <"$work_directory/$recent_day.csv" >"$work_directory/recent.jsonl"
  train_models "um-$recent_day-" "$directory/survey.csv.gz" --recent "$work_directory/recent.jsonl"
  evaluate_models "um-$recent_day-" "$work_directory/${days[index]}.csv" scans,tracks
done
