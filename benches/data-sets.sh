# shellcheck shell=bash disable=SC2034
# Sourced by the scripts that train on the public data sets.
# SITES is a directory with one subdirectory per data set; docs/figures.md lists them.
# BINARY is the executable to measure.
rssentry=${BINARY:-${CARGO_TARGET_DIR:-target}/release/rssentry}
sites=${SITES:?set SITES to the directory that contains the data sets}
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
# SEEDS are the training seeds. MODELS is a directory that keeps the models, so that only missing ones are trained.
read -ra seeds <<<"${SEEDS:-1 2 3}"
models=${MODELS:-$work_directory}

# Usage: train_models NAME TRAIN_ARGUMENT...
# Trains $models/NAME1 for seed 1, and so on.
train_models() {
  mkdir -p "$models"
  for seed in "${seeds[@]}"; do
    [[ -d $models/$1$seed ]] || "$rssentry" train "${@:2}" --out "$models/$1$seed" --seed "$seed" >/dev/null
  done
}

# Usage: evaluate_models NAME TEST_FILE SCENARIOS
# Prints one line per scenario, with each figure's mean over the seeds.
evaluate_models() {
  for seed in "${seeds[@]}"; do
    "$rssentry" evaluate "$2" --model "$models/$1$seed" --scenario "$3" --json
  done | jq -cs --arg model "$1" --arg file "${2##*/}" 'group_by(.scenario)[] | . as $runs
    | {$model, $file, scenario: .[0].scenario} + (["mean_m", "floor", "answered", "within_radius"]
      | map({key: ., value: ([$runs[][.]] | add / length * 100 | round / 100)}) | from_entries)'
}

# Usage: filter_rows GZIP_FILE CONDITION
# Prints the header, and the rows whose first cell satisfies the awk CONDITION.
filter_rows() { gzip -dc "$1" | awk -F, "NR == 1 || \$1 $2"; }

# The survey's set 2 is the test file still.csv.gz, so only set 1 is trained on.
train_ble_models() {
  filter_rows "$sites/ble-tracks/survey.csv.gz" "== 1" >"$work_directory/ble.csv"
  train_models ble "$work_directory/ble.csv"
}

# Converts CSV rows that start with time_ms, phone, ap and dbm to input records, in time order.
convert_to_records() {
  tail -n +2 | sort -st, -k1,1n |
    awk -F, '{ printf "{\"ts\":%s,\"phone\":\"%s\",\"ap\":\"%s\",\"dbm\":%s}\n", $1, $2, $3, $4 }'
}
