#!/usr/bin/env bash
# Prints a directory with UJIIndoorLoc's trainingData.csv and validationData.csv, after verifying them.
# They come from the directory DATA, plain or gzipped, or else from the UCI repository (CC BY 4.0).
set -euo pipefail
directory=${CARGO_TARGET_DIR:-target}/ujiindoorloc
url=https://archive.ics.uci.edu/static/public/310/ujiindoorloc.zip
mkdir -p "$directory"

verify_checksums() {
  (cd "$directory" && sha256sum --check --status 2>/dev/null) <<'SUMS'
45ca0128bd12019c976bb4793e407c979c82995d7a5940ab7288620247905168  trainingData.csv
5f90c536648cd657b2c516d20c4e0968d4003279ea6bd5d5d5322d3f1e8905c0  validationData.csv
SUMS
}

fail() {
  echo "$1. Set DATA to a directory with trainingData.csv and validationData.csv from $url" >&2
  exit 1
}

if [[ -n ${DATA:-} ]]; then
  for name in trainingData.csv validationData.csv; do
    source=$DATA/$name
    [[ -f $source ]] || source+=.gz
    gzip -dcf "$source" >"$directory/$name" || fail "$DATA has no $name"
  done
elif ! verify_checksums; then
  curl --fail --location --silent --show-error --output "$directory/download.zip" "$url" ||
    fail "The download failed"
  unzip -joq "$directory/download.zip" '*Data.csv' -d "$directory"
fi
verify_checksums || fail "The files differ from the published UJIIndoorLoc"
echo "$directory"
