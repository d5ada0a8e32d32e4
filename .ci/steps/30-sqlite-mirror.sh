#!/usr/bin/env bash
# The SQLite mirror under examples/, against the binary that `cargo test` built.
set -euo pipefail

python3 -B examples/sqlite-mirror/test_mirror.py
