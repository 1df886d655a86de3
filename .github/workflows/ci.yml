name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    # The QEMU guest is built from Debian 12's packages, and the privacy tests make a network namespace.
    container:
      image: python:3.14-bookworm
      options: --cap-add SYS_ADMIN --cap-add SYS_PTRACE --security-opt apparmor=unconfined
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run

  install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install uv
      - run: python .ci/installs.py
      # The other tests use Linux's signals, limits and folders.
      - run: >-
          python -m uv run --extra demo --with pytest --with hypothesis pytest
          tests/backgrounds tests/classical tests/live/test_quality_controller.py
          tests/offline/test_ordinary_files.py tests/pipeline/test_people.py
