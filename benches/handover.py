#!/usr/bin/env python3
"""How long triggers go unserved when the leader stops cleanly, and when it crashes.

Two replicas share a Lease on a private control plane. Each round signals the leader, and times the first
trigger that the other replica has run to success. Exits with 1 unless every clean hand-over took under
a fifth of the time of the quickest crash.
"""

import argparse
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

PATIENCE = 120
LEASE_SECONDS = 15
# The demo has made the App `shop`, and reports its status.
CONFIG = """
leaderElection: {lease: handover, namespace: default, peerKeyFile: peer-key, hold: 60s}
controllers:
  - name: bench
    primary: {apiVersion: example.com/v1, kind: App}
    owns: [{apiVersion: v1, kind: Secret}]
    reportStatus: false
    template:
      children: [{apiVersion: v1, kind: Secret, metadata: {name: "${object.metadata.name}"}}]
"""
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(find: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        if time.monotonic() > deadline:
            sys.exit("gave up waiting")
        time.sleep(0.002)
    return found


class Program:
    """A running `doorbell`, and the first match of `announcement` in its output."""

    def __init__(self, stack: ExitStack, command: list[str], announcement: str) -> None:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen([*command, "--listen", "127.0.0.1:0"], stdout=output, stderr=output)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.announced: str = until(lambda: re.search(announcement, log.read_text()))[1]

    def ask(self, path: str, method: str = "GET") -> Any:
        with HTTP.open(urllib.request.Request(self.announced + path, method=method), timeout=PATIENCE) as answer:
            return json.load(answer)

    def ring(self) -> None:
        self.ask("/v1/reconcile/bench/default/shop?wait=60s", "POST")


def hand_over(leader: Program, standby: Program, stop: signal.Signals) -> float:
    standby.ring()
    until(lambda: all(cache["bookmark"]["state"] == "watching" for cache in standby.ask("/v1/caches")["items"]))
    # A crash comes at any point between two renewals.
    time.sleep(random.uniform(0, LEASE_SECONDS / 6))
    began = time.monotonic()
    leader.process.send_signal(stop)
    until(lambda: standby.ask("/v1/leader")["isLeader"])
    standby.ring()
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doorbell", help="the binary")
    parser.add_argument("--rounds", type=int, default=5, help="of each kind (default: 5)")
    args = parser.parse_args()
    times: dict[signal.Signals, list[float]] = {signal.SIGTERM: [], signal.SIGKILL: []}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "peer-key").write_text(os.urandom(32).hex())
        (folder / "doorbell.yaml").write_text(CONFIG)
        os.environ["KUBECONFIG"] = Program(stack, [args.doorbell, "demo"], r"--kubeconfig '(.+?)'").announced

        def replica() -> Program:
            serve = [args.doorbell, "serve", "--config", str(folder / "doorbell.yaml")]
            started = Program(stack, serve, r"listening on (http://[\d.:]+)\s")
            until(lambda: started.ask("/v1/leader")["holder"])
            return started

        leader = replica()
        for stop in list(times) * args.rounds:
            standby = replica()
            times[stop].append(hand_over(leader, standby, stop))
            leader = standby

    for stop, seconds in times.items():
        spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
        print(f"{stop.name}: median {statistics.median(seconds):.3f} s ({spread}) over {len(seconds)} rounds")
    ratio = max(times[signal.SIGTERM]) / min(times[signal.SIGKILL])
    print(f"slowest clean hand-over / quickest crash: {ratio:.4f}")
    sys.exit(ratio >= 0.2)


if __name__ == "__main__":
    main()
