name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Hosted runners have no GPU: tests that need one say that they were skipped.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install the oldest supported Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt,rust-src
          rustup default 1.95.0
      # The runner's own conda installs ptxas.
      - run: cargo xtask test --exhaustive
      - run: cargo xtask test install
