# Builds, caches and installed test tools live outside the checkout, so that clones share them.
export FINELOG_CACHE ?= $(HOME)/.cache/finelog
export CARGO_TARGET_DIR ?= $(FINELOG_CACHE)/target

OS := $(shell uname -s | tr A-Z a-z)
ARCH := $(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
BINARY := dist/gpx_finelog_$(OS)_$(ARCH)
# Grafana's image is Alpine. Given only to the last step, the flag costs no second build of DataFusion.
STATIC := $(if $(filter linux,$(OS)),-C target-feature=+crt-static)
# Tests and lints share the release build's dependencies, but need not optimise this crate.
QUICK := --release --locked --config profile.release.package.finelog-datasource.opt-level=0
NPM := npm --prefix frontend
NODE_MODULES := frontend/node_modules/.package-lock.json
PYTHON_BIN = "$$(tests/e2e/install)/bin"

.PHONY: build backend frontend demo test e2e lint format bench package clean
.NOTPARALLEL:

build: backend frontend

backend:
	cargo rustc --release --locked --bin gpx_finelog -- $(STATIC)
	mkdir -p dist
	cp "$(CARGO_TARGET_DIR)/release/gpx_finelog" $(BINARY).new
	mv $(BINARY).new $(BINARY)

frontend: $(NODE_MODULES)
	$(NPM) run build

$(NODE_MODULES): frontend/package-lock.json
	$(NPM) ci --no-audit --no-fund --loglevel=error

demo: build
	scripts/demo $(BINARY)

test: $(NODE_MODULES)
	cargo test $(QUICK) --lib
	$(NPM) test

e2e: build
	scripts/install-chromium
	go -C tests/host test -count=1 -timeout 30m ./...
	bin=$(PYTHON_BIN) && cd tests/e2e && "$$bin/pytest"
	$(NPM) run e2e

lint: $(NODE_MODULES)
	cargo fmt --check
	cargo clippy $(QUICK) --all-targets -- -D warnings
	$(NPM) run lint
	$(NPM) run typecheck
	go -C tests/host vet ./...
	test -z "$$(gofmt -l tests/host | tee /dev/stderr)"
	bin=$(PYTHON_BIN) && "$$bin/ruff" check benches tests/e2e && "$$bin/ruff" format --check benches tests/e2e \
		&& cd tests/e2e && "$$bin/mypy"

format: $(NODE_MODULES)
	cargo fmt
	$(NPM) run format
	gofmt -w tests/host
	$(PYTHON_BIN)/ruff format benches tests/e2e

bench: backend
	benches/run

package: build
	scripts/package

clean:
	rm -rf dist build
