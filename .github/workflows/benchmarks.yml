# The check for slowdowns, on each pull request. This workflow has been linted, but not run.
name: Benchmarks

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e ".[test]"
      # HEAD is the pull request merged into its base, so its first parent is that base.
      - run: python -m asv_benchmarks.check --base HEAD^
