# A tag such as v0.1.0 drafts a release with one zip for all platforms. A manual run only builds the zip.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  backend:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux_amd64, runner: ubuntu-24.04, musl: x86_64-unknown-linux-musl }
          - { platform: linux_arm64, runner: ubuntu-24.04-arm, musl: aarch64-unknown-linux-musl }
          - { platform: darwin_amd64, runner: macos-15-intel }
          - { platform: darwin_arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      BINARY: dist/gpx_finelog_${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is Cargo.toml's version
        if: github.ref_type == 'tag'
        run: sed -n '/^\[workspace\.package\]$/,/^\[/p' Cargo.toml | grep -Fx "version = \"${GITHUB_REF_NAME#v}\""
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Install musl, so that the binary also starts in Grafana's Alpine image
        if: matrix.musl
        env:
          TARGET: ${{ matrix.musl }}
        run: |
          rustup target add "$TARGET"
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends musl-tools
      - run: make release-backend
      - uses: actions/setup-go@v6
        with:
          go-version-file: tests/host/go.mod
          cache-dependency-path: tests/host/go.sum
      - name: Test the binary with Grafana's plugin libraries
        run: go -C tests/host test -count=1 -timeout 30m ./...
      - uses: actions/upload-artifact@v4
        with:
          name: backend-${{ matrix.platform }}
          path: ${{ env.BINARY }}
          if-no-files-found: error

  package:
    needs: backend
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Build the editors and the viewer
        run: make frontend
      - uses: actions/download-artifact@v5
        with:
          pattern: backend-*
          merge-multiple: true
          path: dist
      - name: Sign, if the repository names its Grafana addresses
        if: vars.GRAFANA_ROOT_URLS != ''
        env:
          GRAFANA_ACCESS_POLICY_TOKEN: ${{ secrets.GRAFANA_ACCESS_POLICY_TOKEN }}
          ROOT_URLS: ${{ vars.GRAFANA_ROOT_URLS }}
        run: npx --yes @grafana/sign-plugin@3 --rootUrls "$ROOT_URLS"
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: plugin
          path: build/*.zip*
          if-no-files-found: error
      - name: Draft the release
        if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          zip=build/finelog-vllm-datasource-${GITHUB_REF_NAME#v}.zip
          gh release create "$GITHUB_REF_NAME" "$zip" "$zip.sha256" --draft --verify-tag --generate-notes
