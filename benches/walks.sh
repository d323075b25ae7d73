#!/usr/bin/env bash
# Scores the binary on recordings sent as APs report them, with tools/score_walks.py, and prints
# each metric's mean over the training and attack seeds. Arguments are passed to `replay`.
# Requires jq. data-sets.sh describes the other variables.
#
#   SETS    which data sets to run (default: "cu ble uji")
#   FILTER  runs only the scenarios that match this extended regular expression, as in "^pair"
set -euo pipefail
# shellcheck source=benches/data-sets.sh
source "$(dirname "$0")/data-sets.sh"
export RUST_LOG=error
read -ra sets <<<"${SETS:-cu ble uji}"
replay_arguments=$*
clean_scenarios=(clean clean@tuples clean@{period,bare-period}:{10,30})

# Usage: score_file SET TEST_FILE SCENARIO...
# A bare-period scenario also gets its mean error as a ratio to that of the same period scenario.
score_file() {
  local set_name=$1 test_file=$2 scenarios
  mapfile -t scenarios < <(printf '%s\n' "${@:3}" | grep -E -- "${FILTER:-.}")
  ((${#scenarios[@]})) || return 0
  for seed in "${seeds[@]}"; do
    python3 -B "$(dirname "$0")/tools/score_walks.py" --model "$models/$set_name$seed" --test "$test_file" \
      --bin "sh -c 'exec $rssentry \"\$@\" $replay_arguments' -" --seed "$seed" "${scenarios[@]}"
  done | jq -cs --arg name "$set_name/$(basename "$test_file" .csv.gz)" '
    def mean: map(values) | if . == [] then null else add / length * 100 | round / 100 end;
    [group_by(.scenario)[] | . as $runs | .[0] | with_entries(.key as $key |
      if $key == "scenario" then . else .value = ([$runs[][$key]] | mean) end)]
    | INDEX(.scenario) as $by_scenario | .[]
    | $by_scenario[.scenario | sub("bare-"; "")] as $declared
    | if $declared and $declared != . then .error_to_period = ([.mean_m / $declared.mean_m] | mean) else . end
    | {set: $name} + .'
}

for set_name in "${sets[@]}"; do
  case $set_name in
    cu)
      directory=$sites/cu-wifi-monitors
      train_models cu "$directory/survey.csv.gz"
      score_file cu "$directory/walks.csv.gz" pair:10-20 pair:20-40{,@tuples,x5,@period:10,@period:30} "${clean_scenarios[@]}"
      score_file cu "$directory/power.csv.gz" "${clean_scenarios[@]}"
      score_file cu "$directory/cantenna.csv.gz" "${clean_scenarios[@]}"
      ;;
    ble)
      directory=$sites/ble-tracks
      train_ble_models
      score_file ble "$directory/still.csv.gz" pair:10-20 "${clean_scenarios[@]}"
      score_file ble "$directory/walks.csv.gz" "${clean_scenarios[@]}"
      ;;
    uji)
      directory=$sites/ujiindoorloc
      train_models uji "$directory/trainingData.csv.gz"
      score_file uji "$directory/validationData.csv.gz" pair:15-40 pair:40-400@period:30 "${clean_scenarios[@]}"
      ;;
    *)
      echo "SETS has the unknown set $set_name; expected cu, ble or uji" >&2
      exit 2
      ;;
  esac
done
