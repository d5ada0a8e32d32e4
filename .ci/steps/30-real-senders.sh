#!/usr/bin/env bash
# Webhooks from programs that others wrote: two Python packages and Alertmanager.
set -euo pipefail

work=$PWD/target/real-senders
mkdir -p "$work"
[[ -x $work/venv/bin/pip ]] || python3 -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/senders/requirements.txt

# Unpacked, not installed: installing it would start a service.
alertmanager=$(command -v alertmanager prometheus-alertmanager | head -n 1 || true)
alertmanager=${alertmanager:-$work/alertmanager/usr/bin/prometheus-alertmanager}
if [[ ! -x $alertmanager ]]; then
  (
    cd "$work"
    apt-get download -qq prometheus-alertmanager || { apt-get update -qq && apt-get download -qq prometheus-alertmanager; }
    dpkg --extract prometheus-alertmanager_*.deb alertmanager
    rm prometheus-alertmanager_*.deb
  )
fi
# Debian's build looks for its templates here and nowhere else.
templates=/usr/share/prometheus/alertmanager
if [[ $alertmanager == "$work"/* && ! -e $templates/default.tmpl ]]; then
  copy=(install -D --mode=644 --target-directory="$templates" "$work/alertmanager$templates"/*.tmpl)
  if ((EUID == 0)); then "${copy[@]}"; else sudo "${copy[@]}"; fi
fi

cargo build --locked
DOORBELL=$PWD/target/debug/doorbell ALERTMANAGER=$alertmanager \
  "$work/venv/bin/python" -B -m pytest --quiet -p no:cacheprovider tests/senders
