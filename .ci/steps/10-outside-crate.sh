#!/usr/bin/env bash
# Builds and runs each release's library program as a crate outside the checkout, without default features.
set -euo pipefail

root=$PWD
crate=$(mktemp -d)
trap 'rm -rf "$crate"' EXIT
mkdir "$crate/src"
cp Cargo.lock "$crate"
cat >"$crate/Cargo.toml" <<TOML
[package]
name = "outside"
edition = "2024"

[dependencies]
axum = "0.8"
doorbell = { path = "$root", default-features = false }
futures = "0.3"
k8s-openapi = { version = "0.29", features = ["earliest"] }
kube = "5.3"
tokio = { version = "1", features = ["io-util", "macros", "net", "rt-multi-thread", "time"] }

[profile.dev]
debug = false
TOML

cd "$crate"
for program in "$root"/tests/fixtures/release-*/program.rs; do
  cp "$program" src/main.rs
  if cargo tree --edges normal --prefix none | grep -E '^(cel|clap|tracing-subscriber) '; then
    echo "the library pulls in the server's dependencies" >&2
    exit 1
  fi
  cargo build --quiet --target-dir "$root/target"
  timeout 300 "$root/target/debug/outside"
done
