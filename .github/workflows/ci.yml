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

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: docker://rhysd/actionlint:1.7.12
      - name: Leave ThreadSanitizer the address space that it needs
        run: sudo sysctl vm.mmap_rnd_bits=28
      - run: scripts/test

  wheel:
    runs-on: ubuntu-24.04
    # Its glibc sets the wheel's manylinux tag.
    container: debian:12
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: scripts/wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  install:
    name: Install with no compiler, on Python ${{ matrix.python }}
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: ["3.10", "3.13"]
    container: python:${{ matrix.python }}-slim
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - run: pip install dist/*.whl
      - run: structjit info
      - run: python tests/package/installed.py
