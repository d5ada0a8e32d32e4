#!/usr/bin/env bash
# The chart, the plain manifest, the alert rules and the release workflow.
set -euo pipefail

tools=$PWD/target/deploy-tools
PATH=$tools/bin:$tools/debian/usr/bin:$PWD/target/ci-tools/bin:$PATH
if ! command -v helm >/dev/null || ! command -v kubectl >/dev/null || ! command -v actionlint >/dev/null; then
  rm -rf "$tools"
  micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
    kubernetes-helm 'kubernetes-client=1.34' actionlint
fi
# Unpacked, not installed: installing it would start a service.
if ! command -v promtool >/dev/null; then
  mkdir -p "$tools/debian"
  (
    cd "$tools/debian"
    apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar --extract ./usr/bin/promtool
    rm prometheus_*.deb
  )
fi

shellcheck deploy/render-manifest deploy/assemble-image
actionlint .github/workflows/*.yaml
promtool check rules deploy/chart/files/alerts.yaml
promtool test rules deploy/tests/alerts.yaml
helm lint --strict deploy/chart
deploy/render-manifest | diff -u deploy/doorbell.yaml - || {
  echo "run: deploy/render-manifest > deploy/doorbell.yaml" >&2
  exit 1
}
python3 -B deploy/tests/test_chart.py
