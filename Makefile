# Installed test tools live outside the checkout, so that clones share them. .cargo/config.toml does the same for builds.
export FINELOG_CACHE ?= $(HOME)/.cache/finelog
CARGO_TARGET_DIR ?= target

OS := $(shell uname -s | tr A-Z a-z)
ARCH := $(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
BINARY := dist/gpx_finelog_$(OS)_$(ARCH)
# Grafana's image is Alpine. Given only to the last step, the flag costs no second build of DataFusion.
STATIC := $(if $(filter linux,$(OS)),-C target-feature=+crt-static)
MUSL := $(shell uname -m)-unknown-linux-musl
QUICK_BINARY := build/gpx_finelog_quick
PROGRAM := --locked --package finelog-datasource --bin gpx_finelog
CLIPPY := $(CURDIR)/scripts/clippy
NPM := npm --prefix frontend
NODE_MODULES := frontend/node_modules/.package-lock.json
PYTHON_SOURCES := benches scripts tests/e2e tests/prometheus
PYTHON_BIN = "$$(tests/e2e/install)/bin"

# Copies a built program into place in one step, since the old one may be running.
install = mkdir -p $(dir $(2)) && cp "$(CARGO_TARGET_DIR)/$(1)/gpx_finelog" $(2).new && mv $(2).new $(2)

.PHONY: build backend release-backend quick frontend demo tools test e2e e2e-quick clippy lint format generate bench compare package clean
.NOTPARALLEL:

build: backend frontend

backend:
	cargo rustc $(PROGRAM) --config .cargo/optimized.toml -- -C strip=symbols $(STATIC)
	$(call install,debug,$(BINARY))

# musl is made for static linking, but it needs all dependencies compiled again. So only releases use it.
release-backend:
	if [ $(OS) = linux ] && [ -d "$$(rustc --print target-libdir --target $(MUSL))" ]; then \
		cargo build $(PROGRAM) --release --target $(MUSL) && $(call install,$(MUSL)/release,$(BINARY)); \
	else $(MAKE) backend; fi

quick:
	cargo build $(PROGRAM)
	$(call install,debug,$(QUICK_BINARY))

frontend: $(NODE_MODULES)
	$(NPM) run build

$(NODE_MODULES): frontend/package-lock.json
	$(NPM) ci --no-audit --no-fund --loglevel=error

demo: build
	scripts/demo $(BINARY)

# Installs and compiles what the tests and the linters need beside Rust. They would do that themselves, one after another.
tools: $(NODE_MODULES)
	$(NPM) run install:oldest
	scripts/install-chromium
	tests/e2e/install
	tests/e2e/install-minio
	go -C tests/host vet ./...
	go -C tests/host test -c -o /dev/null .

test: $(NODE_MODULES)
	cargo test --locked
	$(NPM) test

# The load test needs the machine to itself. pytest's tests often wait, so the browser's run beside them, on files that
# `pree2e` has built before either starts.
e2e: build
	scripts/install-chromium
	go -C tests/host test -count=1 -timeout 30m ./...
	$(NPM) run pree2e
	$(NPM) run e2e --ignore-scripts & browser=$$!; \
		bin=$(PYTHON_BIN) && cd tests/e2e && "$$bin/pytest"; commands=$$?; \
		wait $$browser && exit $$commands

# Without the load test and the tests of the zip, which need the optimised binary. TESTS picks pytest's tests.
e2e-quick: export FINELOG_BINARY := $(CURDIR)/$(QUICK_BINARY)
e2e-quick: quick
	$(if $(TESTS),,go -C tests/host test -count=1 -short ./...)
	bin=$(PYTHON_BIN) && cd tests/e2e && "$$bin/pytest" --ignore test_package.py $(TESTS)

clippy:
	RUSTC_WORKSPACE_WRAPPER=$(CLIPPY) cargo build --locked --all-targets

lint: $(NODE_MODULES) clippy
	cargo fmt --check
	scripts/check-builds
	$(NPM) run lint
	$(NPM) run typecheck
	go -C tests/host vet ./...
	test -z "$$(gofmt -l tests/host | tee /dev/stderr)"
	bin=$(PYTHON_BIN) && "$$bin/ruff" check $(PYTHON_SOURCES) && "$$bin/ruff" format --check $(PYTHON_SOURCES) \
		&& cd tests/e2e && "$$bin/mypy"

format: $(NODE_MODULES)
	cargo fmt
	$(NPM) run format
	gofmt -w tests/host
	$(PYTHON_BIN)/ruff format $(PYTHON_SOURCES)

generate: $(NODE_MODULES)
	FINELOG_GENERATE=1 cargo test --locked --package finelog-engine the_frontends_types
	$(NPM) run dashboards

bench: backend
	benches/run

compare: backend
	tests/prometheus/run

package: release-backend frontend
	scripts/package

clean:
	rm -rf dist build target
