#!/usr/bin/env bash
# Holds the dependencies' licences, names and sources to deny.toml. Needs cargo-deny, or micromamba to
# install it. Advisories are left out: their database needs the internet, and changes without a commit.
set -euo pipefail

tools=$PWD/target/deny-tools
PATH=$PATH:$tools/bin
if ! command -v cargo-deny >/dev/null; then
  micromamba create --yes --quiet --prefix "$tools" --channel conda-forge cargo-deny=0.19
fi
cargo-deny --locked check bans licenses sources
