name: checks
on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
permissions:
  contents: read
concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # As a contributor runs them: without root, and on the oldest Python that is supported.
  fast:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make lint test-fast

  # The command line as its users install it: no compiler, and none of the servers' packages.
  laptop:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install --constraint requirements/dev.txt . pytest pytest-asyncio pytest-timeout
      - run: gpushare submit --help
      - run: >-
          pytest tests/unit/cli/test_commands.py tests/unit/cli/test_user_commands.py
          tests/unit/fleet/test_code.py tests/unit/dashboard/test_serving.py

  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        # The upgrade test builds the last release from history.
        with: {fetch-depth: 0, persist-credentials: false}
      - run: sudo .ci/run
