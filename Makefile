# Training and inference are too slow unoptimised, so everything builds in the release profile.
CARGO_FLAGS := --release --locked
RSSENTRY := $(or $(CARGO_TARGET_DIR),target)/release/rssentry
WITH_BROKER := scripts/kafka/with-broker.sh

# Tests on public data are reported as ignored unless TEST_DATA has every data set. CI requires them.
TEST_DATA ?= ../shared/data
DATA_SETS := $(addprefix $(TEST_DATA)/,ble-tracks brno-probes cu-wifi-monitors sod-cetc331 uji-library-months ujiindoorloc vendor-samples)
MISSING_DATA_SETS := $(filter-out $(wildcard $(DATA_SETS)),$(DATA_SETS))
ifneq ($(or $(CI),$(if $(MISSING_DATA_SETS),,found)),)
TEST_FLAGS := --include-ignored --skip chaos::full --skip frame_time
endif

.PHONY: demo build test lint chaos fuzz bench accuracy papers tune schemas kafka kafka-stop

demo: build
	$(RSSENTRY) demo

build: needs-build
	cargo build $(CARGO_FLAGS)

test: needs-build needs-kafka needs-test
	cargo test $(CARGO_FLAGS) --no-run
	$(WITH_BROKER) cargo test $(CARGO_FLAGS) -- $(TEST_FLAGS)

lint: needs-build needs-lint
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	shellcheck .ci/run $$(find . -name target -prune -o -name '*.sh' -print)
	scripts/python.sh -m ruff check --no-cache benches examples
	scripts/python.sh -m mypy --cache-dir target/mypy --ignore-missing-imports benches examples
	scripts/js/lint.sh
	deploy/check.sh

chaos: needs-build needs-kafka
	cargo test $(CARGO_FLAGS) --test service -- --ignored --nocapture chaos::full

# Needs `cargo install cargo-fuzz`. The code is safe Rust, so it runs on stable without a sanitizer.
FUZZ_SECONDS := 60
fuzz: build
	$(RSSENTRY) demo --out target/fuzz-demo >/dev/null
	cp fuzz/manifest.toml fuzz/Cargo.toml && cp Cargo.lock fuzz/
	for name in $$(cargo fuzz list); do \
	  cargo fuzz run --sanitizer none --codegen-units 16 $$name -- -max_total_time=$(FUZZ_SECONDS) \
	    -seed_inputs=$$(find fuzz/seeds -type f | paste -sd,) || exit; \
	done

bench: build needs-kafka needs-data needs-test
	benches/speed.sh
	$(WITH_BROKER) cargo bench --locked --bench service
	cargo test $(CARGO_FLAGS) --test service -- --ignored --nocapture console::demo::frame_time

accuracy: build needs-data
	benches/accuracy.sh
	benches/outages.sh
	benches/rough.sh

papers: build needs-data
	scripts/papers.sh

# Searches the MAC filter's parameters. TUNE_FLAGS=--help lists the flags.
TUNE_FLAGS := --generations 20
tune: needs-build
	cargo bench --locked --bench tune -- --sites $(or $(SITES),$(TEST_DATA)) $(TUNE_FLAGS)

schemas: build
	for file in schemas/*.json; do $(RSSENTRY) schema "$$(basename $$file .json)" >$$file || exit; done

kafka: needs-kafka
	scripts/kafka/broker.sh start

kafka-stop:
	scripts/kafka/broker.sh stop

needs-%:
	@scripts/packages.sh $*
