#!/usr/bin/env bash
# Generates the three clients and type-checks their examples. Then runs those, schemathesis and the
# pipeline recipe against the binary that `cargo test` built. Needs Python, Node.js, Go, and for
# the recipes kubectl, curl and jq.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1
# A control plane from conda-forge comes with a kubectl.
for folder in "${XDG_CACHE_HOME:-$HOME/.cache}"/doorbell/control-plane/*/bin; do PATH+=:$folder; done

tools=$PWD/target/client-tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --requirement tests/clients/requirements.txt

openapi/generate
"$tools/bin/mypy" --strict --follow-imports silent --cache-dir target/mypy-clients examples/clients/python/example.py
(cd examples/clients/typescript && npm ci --no-audit --no-fund && npm run build)
(cd examples/clients/go && test -z "$(gofmt -l main.go)" && go vet ./... && go build)

"$tools/bin/pytest" -p no:cacheprovider --quiet --durations 3 tests/clients "$@"
