#!/usr/bin/env bash
# Validates the files in deploy/ with promtool, docker-compose and systemd-analyze.
set -euo pipefail
cd "$(dirname "$0")"

promtool check config prometheus/prometheus.yml
promtool test rules prometheus/rules.test.yml
MODELS=/models GRAFANA_PASSWORD=unused docker-compose --file compose.yaml config --quiet

# systemd-analyze requires the ExecStart binary to exist, so substitute /bin/true. A misspelled key
# is only a warning, so also fail on any output that mentions the unit.
temp_directory=$(mktemp --directory)
trap 'rm -r "$temp_directory"' EXIT
sed 's|/usr/local/bin/rssentry|/bin/true|' systemd/rssentry.service >"$temp_directory/rssentry.service"
if systemd-analyze verify "$temp_directory/rssentry.service" 2>&1 | tee "$temp_directory/report" && ! grep -q rssentry "$temp_directory/report"; then
  echo "The systemd unit is valid"
else
  exit 1
fi
