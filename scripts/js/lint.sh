#!/usr/bin/env bash
# Checks the formatting, lint rules and types of the console and the examples.
# With --write, it reformats the files first.
set -euo pipefail
tools_directory=${CARGO_TARGET_DIR:-target}/js
if ! cmp -s scripts/js/package-lock.json "$tools_directory/installed.json"; then
  mkdir -p "$tools_directory"
  cp scripts/js/package{,-lock}.json "$tools_directory"
  npm ci --prefix "$tools_directory" --engine-strict --ignore-scripts --no-audit --no-fund \
    --loglevel error
  cp scripts/js/package-lock.json "$tools_directory/installed.json"
fi
# Node.js resolves the config's imports relative to the config file.
cp scripts/js/eslint.config.js "$tools_directory"
PATH=$tools_directory/node_modules/.bin:$PATH

source_directories=(src/console/web examples)
mapfile -t modules < <(find "${source_directories[@]}" -name '*.js')
prettier "${1:---check}" --log-level warn --print-width 100 "${source_directories[@]}" scripts/js/*.js
eslint --config "$tools_directory/eslint.config.js" --max-warnings 0 "${modules[@]}"
tsc --allowJs --checkJs --strict --noEmit --skipLibCheck --target es2026 --module preserve "${modules[@]}"
