# Lints and tests each push and pull request. The checks that need the shared material are left to .ci/run.
name: Checks

on:
  push:
    branches: ['**']
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: make ${{ matrix.targets }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { cache: test, targets: lint test }
          - { cache: e2e, targets: e2e }
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      FINELOG_SHARED: none
      # The runner's user is not root.
      FINELOG_WITHOUT: chroot
      # A fresh checkout gains nothing from incremental state, which would only fill the cache.
      CARGO_INCREMENTAL: '0'
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        id: rust
        run: |
          rustup toolchain install stable --profile minimal --component clippy,rustfmt
          rustup default stable
          echo "version=$(rustc --version | cut -d ' ' -f 2)" >> "$GITHUB_OUTPUT"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          cache: npm
          cache-dependency-path: frontend/package-lock.json
      - uses: actions/setup-go@v6
        with:
          go-version-file: tests/host/go.mod
          cache-dependency-path: tests/host/go.sum
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: '3.12'
      # ./target is left out, because it holds only final artifacts, which each commit rebuilds.
      - name: Cache the compiled dependencies
        uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/build/finelog
          key: cargo-${{ matrix.cache }}-${{ steps.rust.outputs.version }}-${{ hashFiles('Cargo.lock', 'Cargo.toml', '.cargo/config.toml') }}
          restore-keys: cargo-${{ matrix.cache }}-${{ steps.rust.outputs.version }}-
      - name: Cache the test tools
        uses: actions/cache@v4
        with:
          path: ~/.cache/finelog
          key: tools-${{ matrix.cache }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('tests/e2e/requirements.txt', 'tests/e2e/install*') }}
      - run: make ${{ matrix.targets }}
