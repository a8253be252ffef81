# This workflow has passed actionlint, and has never run.
name: Test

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
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, python: "3.11" }
          - { os: ubuntu-24.04, python: "3.15" }
          - { os: macos-latest, python: "3.11" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install what the tests use
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends bubblewrap libgomp1 bc fish gawk ripgrep tmux tree zsh
      - name: Let bubblewrap through AppArmor, as doctor --fix does
        if: matrix.os == 'ubuntu-24.04'
        run: |
          sudo tee /etc/apparmor.d/bwrap >/dev/null <<'EOF'
          abi <abi/4.0>,
          profile bwrap /usr/bin/bwrap flags=(unconfined) {
            userns,
          }
          EOF
          sudo apparmor_parser -r /etc/apparmor.d/bwrap
      - name: Check the sandbox, whose tests would otherwise skip
        if: runner.os == 'Linux'
        run: ./start doctor --fix
      - name: Keep the tiny model
        uses: actions/cache@v5
        with:
          path: ~/.cache/bash-agent/models
          key: model-${{ hashFiles('src/bash_agent/model/embedded/*.py') }}
      - name: Test
        # With CI set a skip is a failure. Here the tests that need root or Linux must be free to skip.
        run: env -u CI ./test --download=local:tiny
