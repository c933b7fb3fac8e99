name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0
  # Each release of clippy has new warnings, so a newer one is a change of its own.
  RUST_VERSION: 1.95.0

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal --component clippy,rustfmt
      - run: rustup default "$RUST_VERSION"
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo clippy --locked --all-targets --features cluster -- -D warnings
      - run: .ci/lint-scripts
      - run: cargo test --locked

  live:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        name: [kernel, model, agents, mcp, forge, builds, cluster, browser, install]
    steps:
      - uses: actions/checkout@v4
        with:
          # `install` has cargo fetch this repository, which it cannot do from a shallow one.
          fetch-depth: 0
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal
      - run: rustup default "$RUST_VERSION"
      - uses: Swatinem/rust-cache@v2
        with:
          shared-key: live
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - if: matrix.name == 'model' || matrix.name == 'forge' || matrix.name == 'cluster'
        uses: mamba-org/setup-micromamba@v2
      - if: matrix.name == 'agents' || matrix.name == 'kernel'
        name: Allow user namespaces, for Codex's sandbox and for mounting a small disk
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/live/run ${{ matrix.name }}

  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal
      - run: rustup default "$RUST_VERSION"
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --locked --all-targets
      - run: cargo run --locked -- run pipelines/hello.dot --script pipelines/hello.script.yaml
