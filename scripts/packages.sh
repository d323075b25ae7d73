#!/usr/bin/env bash
# Checks for the system packages that a job needs. As root on Debian or Ubuntu it installs the
# missing ones. Otherwise it lists them and fails.
set -euo pipefail

missing=()
# require_package PACKAGE COMMAND...: PACKAGE is missing if COMMAND fails.
require_package() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }
# require_program PACKAGE [PROGRAM]
require_program() { require_package "$1" command -v "${2:-$1}"; }

for job in "$@"; do
  case $job in
    # librdkafka is compiled from source.
    build)
      require_program gcc cc
      require_program g++ c++
      require_program make
      require_program pkg-config
      require_package zlib1g-dev pkg-config zlib
      require_package libssl-dev pkg-config openssl
      require_package libcurl4-openssl-dev pkg-config libcurl
      ;;
    kafka)
      require_program default-jre-headless java
      require_program maven mvn
      require_program procps ps
      ;;
    test)
      require_program curl
      require_program openssl
      require_program prometheus
      require_package mosquitto test -x /usr/sbin/mosquitto
      require_program mosquitto-clients mosquitto_sub
      require_program prometheus-alertmanager
      require_package nginx test -x /usr/sbin/nginx
      require_program chromium
      require_program chromium-driver chromedriver
      require_program python3
      require_package tzdata test -d /usr/share/zoneinfo
      ;;
    data)
      require_program curl
      require_program unzip
      require_program jq
      require_package python3-venv python3 -m ensurepip --version
      ;;
    lint)
      require_package python3-venv python3 -m ensurepip --version
      require_program shellcheck
      require_program nodejs node
      require_program npm
      require_program prometheus promtool
      require_program docker-compose
      require_program systemd systemd-analyze
      ;;
  esac
done

((${#missing[@]})) || exit 0
if ((EUID == 0)) && command -v apt-get >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
else
  echo "Some system packages are missing. On Debian or Ubuntu: sudo apt-get install ${missing[*]}" >&2
  exit 1
fi
