# Tests on Linux, macOS and Windows, and the wheels of each.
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

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for PyTorch and the builds
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: CHROMIUM="$(command -v google-chrome)" .ci/run

  # The CUDA emulator needs Linux, so elsewhere its tests say that they are skipped.
  library:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - run: cargo xtask test
      - run: cargo xtask test-candle

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out wheels
          manylinux: "2_28"
      - name: Install it and call an operator
        shell: bash
        run: |
          python -m pip install numpy wheels/*.whl
          python -c "import numpy, polyop; assert numpy.asarray(polyop.ops.relu(numpy.float32([-1, 2]))).tolist() == [0, 2]"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheels
