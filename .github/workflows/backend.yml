name: Backend

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.9", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      OMP_NUM_THREADS: "1"
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[cpu,webgpu]" pytest pytest-xdist pytest-timeout hypothesis onnx scipy
      - run: rssr doctor
      - run: python -m pytest --numprocesses auto --dist loadfile --timeout 600 tests/backend
      - run: python -m pytest --timeout 600 -m slow tests/backend/test_end_to_end.py
