#!/usr/bin/env bash
# Generates the three clients and type-checks their examples. Then runs those, schemathesis and the
# pipeline recipe against the binary that `cargo test` built. Needs Python, Node.js, Go and
# curl, and micromamba if kubectl or jq is missing.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1
recipe_tools=$PWD/target/recipe-tools
PATH+=:$recipe_tools/bin
if ! command -v kubectl >/dev/null || ! command -v jq >/dev/null; then
  micromamba create --yes --quiet --prefix "$recipe_tools" --channel conda-forge 'kubernetes-client=1.34' jq
fi

tools=$PWD/target/client-tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --requirement tests/clients/requirements.txt

openapi/generate
"$tools/bin/mypy" --strict --follow-imports silent --cache-dir target/mypy-clients examples/clients/python/example.py
(cd examples/clients/typescript && npm ci --no-audit --no-fund && npm run build)
(cd examples/clients/go && test -z "$(gofmt -l main.go)" && go vet ./... && go build)

"$tools/bin/pytest" -p no:cacheprovider --quiet --durations 3 tests/clients "$@"
