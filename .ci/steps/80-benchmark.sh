#!/usr/bin/env bash
# The benchmark takes too long to run here; it only has to build. .ci/run vets its Go module.
set -euo pipefail

cargo fmt --check --package doorbell-compare
cargo clippy --locked --package doorbell-compare -- -D warnings
target/ci-tools/bin/shellcheck benches/run
