#!/usr/bin/env bash
# Starts an empty broker, runs a command with its address in TEST_BROKERS, and stops the broker.
set -euo pipefail

broker=$(dirname "$0")/broker.sh
export KAFKA_PORT=19092
trap '"$broker" stop' EXIT
"$broker" stop
"$broker" start
TEST_BROKERS=127.0.0.1:$KAFKA_PORT "$@"
