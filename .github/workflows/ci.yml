name: CI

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

jobs:
  dev:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # ./dev installs Debian 12's packages, and lint depends on its clang-format.
      image: debian:12
      # --init reaps the processes that tests orphan. io_uring needs system calls
      # that Docker forbids by default, and locked memory. Parallel queries need /dev/shm.
      options: --init --security-opt seccomp=unconfined --ulimit memlock=-1 --shm-size 1g
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: lint
            run: ./dev lint --pg 18
          - name: PostgreSQL 15
            run: ./dev build --pg 15 && ./dev test --pg 15
          - name: PostgreSQL 16
            run: ./dev build --pg 16 && ./dev test --pg 16
          - name: PostgreSQL 17
            run: ./dev build --pg 17 && ./dev test --pg 17
          - name: PostgreSQL 18
            run: ./dev build --pg 18 && ./dev test --pg 18
          - name: upgrade from 0.1.0
            run: ./dev compat --pg 15 38bcffb && ./dev compat --pg 18 38bcffb
          - name: packages
            run: FURROW_SOAK=1 ./dev test --pg 15 test/project/test_packages.py
    steps:
      - name: Install what the next steps need
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
        with:
          # Earlier releases are built from the history.
          fetch-depth: 0
          persist-credentials: false
      - name: Let root use the runner's checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # PostgreSQL 15 is Debian's. The later ones and some linters come from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          post-cleanup: none
      - name: ${{ matrix.run }}
        run: ${{ matrix.run }}
