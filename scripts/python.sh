#!/usr/bin/env bash
# Runs a Python module or script with the packages that the benchmarks need.
set -euo pipefail
venv=${CARGO_TARGET_DIR:-target}/python
requirements=benches/tools/requirements.txt
if ! cmp -s "$requirements" "$venv/requirements.txt"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2
  cp "$requirements" "$venv"
fi
PYTHONDONTWRITEBYTECODE=1 exec "$venv/bin/python" "$@"
