#!/usr/bin/env bash
# Times `train` on UJIIndoorLoc on two cores, `outages`, and `replay` against baseline.py.
set -euo pipefail
rssentry=${CARGO_TARGET_DIR:-target}/release/rssentry
data_directory=$(scripts/ujiindoorloc.sh)
survey_file=$data_directory/trainingData.csv
export RUST_LOG=error

# Prints the wall time of a command, in seconds.
time_command() {
  local TIMEFORMAT=%R
  { time "$@" >/dev/null 2>&3; } 3>&2 2>&1
}

# Usage: generate_load TUPLE_COUNT [LOAD_PY_FLAGS...]
generate_load() {
  tuple_count=$1
  scripts/python.sh benches/tools/load.py "$survey_file" --tuples "$@" >"$data_directory/load.jsonl"
}

# Usage: measure_replay_rate CPU_LIST
# Prints the median tuples per second of three runs.
measure_replay_rate() {
  for _ in 1 2 3; do
    time_command taskset -c "$1" "$rssentry" replay "$data_directory/load.jsonl" --model "$data_directory/model"
  done | sort -n | awk "NR == 2 { printf \"%d\", $tuple_count / \$1 }"
}

print_ratio() { awk "BEGIN { printf \"%.2f\", $1 / $2 }"; }

echo "train, two cores: $(time_command taskset -c 0,1 "$rssentry" train "$survey_file" --out "$data_directory/model") s"
for days in 89 890; do
  awk -v days=$days 'BEGIN { print "time,online"
    for (i = 0; i < 288 * days; i++) print 1700000000 + 300 * i "," int(1000 + 40 * sin(i / 45.837) + 9 * rand()) }' >"$data_directory/online.csv"
  echo "outages, $days days: $(time_command taskset -c 0 "$rssentry" outages "$data_directory/online.csv") s"
done
generate_load 100000 --per-ap
echo "replay, one record per reading: $(measure_replay_rate 0) tuples/s"
generate_load 500000 --attacked 50
echo "replay, half the phones under attack: $(measure_replay_rate 0) tuples/s"
# The Kafka benchmark uses this stream too.
generate_load 500000
# These two variables would restrict NumPy to an older CPU's instruction set.
baseline_rate=$(env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE taskset -c 0 \
  scripts/python.sh benches/tools/baseline.py "$survey_file" --file "$data_directory/load.jsonl" 2>&1 >/dev/null | tail -1)
echo "baseline.py, one core: $baseline_rate tuples/s"
one_core_rate=$(measure_replay_rate 0)
echo "replay, one core: $one_core_rate tuples/s, $(print_ratio "$one_core_rate" "$baseline_rate")x baseline.py"
two_core_rate=$(measure_replay_rate 0,1)
echo "replay, two cores: $two_core_rate tuples/s, $(print_ratio "$two_core_rate" "$one_core_rate")x one core"
