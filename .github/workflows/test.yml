# This workflow has been checked with actionlint, but has never run.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11" }
          - { os: ubuntu-24.04-arm, python: "3.12" }
          - { os: macos-15, python: "3.13" }
          - { os: windows-2025, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - run: uv pip install --torch-backend cpu --editable ".[test]" --group oracles
      - run: xpnet info
      - run: ci/check_training numpy python examples/fashion_mnist.py --epochs 6
      # With CI set, the outside tables, photos and models would be required too.
      - run: env -u CI pytest -n auto -ra
        env:
          XPNET_TEST_BACKENDS: numpy-interpreted,numpy-compiled,strict
          OMP_WAIT_POLICY: passive

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.11"
          activate-environment: true
      - run: uv pip install --editable ".[test,mpi]" --group lint --group docs
      - run: ruff check . && ruff format --check . && mypy && lint-imports
      - run: mkdocs build --strict

  installs:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: astral-sh/setup-uv@v7
      - run: ci/installs
