#!/usr/bin/env bash
# A single-node Apache Kafka on loopback, for trying things and for tests.
#
#   broker.sh start [PROPERTY=VALUE]...   returns once it accepts connections
#   broker.sh crash                       kills it, and keeps its data for the next start
#   broker.sh stop                        kills it, and deletes its data
#
# KAFKA_PORT (9092) identifies the broker. Its controller listens on the next port.
# KAFKA_SCRAM adds a user, in the form that kafka-storage.sh takes after --add-scram.
set -euo pipefail

script_directory=$(cd "$(dirname "$0")" && pwd)
kafka_home=${CARGO_TARGET_DIR:-$script_directory/../../target}/kafka
port=${KAFKA_PORT:-9092}
mkdir -p "$kafka_home"
kafka_home=$(cd "$kafka_home" && pwd)
directory=$kafka_home/$port
jars=$kafka_home/jars-$(cksum <"$script_directory/pom.xml" | cut -d' ' -f1)
java=(java -Xmx512m -XX:+UseSerialGC -cp "$jars/*")

is_running() {
  [[ -f $directory/pid && $(ps -ww -o args= -p "$(cat "$directory/pid")") == *"$directory/server.properties"* ]]
}

fetch_jars() {
  [[ -d $jars ]] && return
  echo "Fetching Apache Kafka with Maven" >&2
  mvn --quiet --batch-mode --file "$script_directory/pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$jars.part" >&2
  mv "$jars.part" "$jars"
}

format_storage() {
  mkdir -p "$directory"
  # A later line overrides an earlier one with the same key.
  printf '%s\n' \
    process.roles=broker,controller node.id=1 "log.dirs=$directory/data" \
    "listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$((port + 1))" \
    controller.listener.names=CONTROLLER "controller.quorum.voters=1@127.0.0.1:$((port + 1))" \
    offsets.topic.replication.factor=1 offsets.topic.num.partitions=2 \
    transaction.state.log.{replication.factor,min.isr}=1 transaction.state.log.num.partitions=2 \
    transaction.abort.timed.out.transaction.cleanup.interval.ms=1000 \
    group.initial.rebalance.delay.ms=0 group.min.session.timeout.ms=2000 \
    broker.session.timeout.ms=4000 broker.heartbeat.interval.ms=500 \
    num.partitions=6 log.cleaner.dedupe.buffer.size=33554432 \
    "$@" >"$directory/server.properties"
  "${java[@]}" kafka.tools.StorageTool format --config "$directory/server.properties" \
    --cluster-id cnNzZW50cnktbG9jYWwtMQ ${KAFKA_SCRAM:+--add-scram "$KAFKA_SCRAM"} >"$directory/log" 2>&1
}

fail() {
  tail -n 20 "$directory/log" >&2
  echo "Kafka did not start on port $port; its log is $directory/log" >&2
  exit 1
}

start() {
  fetch_jars
  if ! is_running; then
    [[ -d $directory/data ]] || format_storage "$@" || fail
    : >"$directory/log"
    setsid "${java[@]}" kafka.Kafka "$directory/server.properties" </dev/null >>"$directory/log" 2>&1 &
    echo $! >"$directory/pid"
  fi
  until grep -q "Kafka Server started" "$directory/log"; do
    sleep 0.2
    { is_running && ((SECONDS < 600)); } || fail
  done
  echo "Kafka is listening on 127.0.0.1:$port" >&2
}

crash() {
  is_running && kill -KILL "$(cat "$directory/pid")"
  while is_running; do sleep 0.1; done
}

case ${1:-} in
  start) start "${@:2}" ;;
  crash) crash ;;
  stop) crash && rm -rf "$directory" ;;
  *) echo "usage: $0 start [PROPERTY=VALUE]... | crash | stop" >&2 && exit 2 ;;
esac
