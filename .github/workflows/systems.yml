# The demo and the quick tests on three systems. This workflow has not run yet: once it
# has, say so here and in docs/hardware.md.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install torch's smaller CPU build
        run: pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - name: Install the library
        run: pip install --editable ".[test]"
      - name: Train the demo on two workers
        run: melu run --workers 2 --out "a study"
      - name: Fit a model, and predict with it
        run: |
          melu fit "a study" --out "a model"
          melu predict "a model" data/kather_sample/tiles/01_TUMOR --out predictions.csv
        shell: bash # PowerShell would go on after a command that fails.
      - name: Run the quick tests
        if: ${{ !cancelled() }}
        env:
          OMP_NUM_THREADS: "1"
        run: >
          python -m pytest -n 2 --dist loadfile --ignore tests/analysis/test_bench.py
          tests/activations tests/analysis tests/datasets tests/elm tests/members
          tests/models tests/networks tests/study tests/training
