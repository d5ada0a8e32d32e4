#!/usr/bin/env bash
# The Python and JavaScript hooks under examples/, against the binary that `cargo test` built.
set -euo pipefail

command -v node >/dev/null || {
  echo "examples/hooks/budget.mjs needs Node.js on PATH" >&2
  exit 1
}
python3 -B examples/hooks/test_hooks.py
