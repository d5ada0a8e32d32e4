"""Runs mirror.py against `doorbell serve` and a real API server, and restarts both sides."""

import base64
import contextlib
import json
import os
import re
import signal
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

HERE = Path(__file__).resolve().parent
DOORBELL = os.environ.get("DOORBELL", str(HERE / "../../target/debug/doorbell"))
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def eventually(what, find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.05)
    return found


class MirrorTest(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.address = "127.0.0.1:0"
        # The demo is the shortest way to a control plane.
        self.spawn("demo", DOORBELL, "demo", "--listen", self.address)
        self.kubeconfig = self.wait_for_log("demo", r"--kubeconfig '(.+?)'")
        cache = {"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": "mirrored"}
        (self.dir / "doorbell.yaml").write_text(json.dumps({"caches": [cache]}))

    def spawn(self, name, *command, **env):
        with (self.dir / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env)
        self.addCleanup(stop, process, signal.SIGTERM)
        return process

    def log(self, name):
        return (self.dir / f"{name}.log").read_text()

    def wait_for_log(self, name, pattern):
        return eventually(f"{name} prints {pattern}", lambda: re.search(pattern, self.log(name)))[1]

    def serve(self):
        flags = ["--config", self.dir / "doorbell.yaml", "--state-dir", self.dir / "state"]
        flags += ["--listen", self.address]
        server = self.spawn("server", DOORBELL, "serve", *flags, KUBECONFIG=self.kubeconfig)
        self.address = self.wait_for_log("server", r"listening on http://([\d.:]+)\s")
        return server

    def mirror(self, cache="configmaps"):
        arguments = [cache, self.dir / "mirror.db", "--server", f"http://{self.address}"]
        return self.spawn("mirror", sys.executable, HERE / "mirror.py", *arguments)

    def api(self, method, path, body=None):
        config = json.loads(Path(self.kubeconfig).read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(cluster["server"] + path, data, headers, method=method)
        with urllib.request.urlopen(request, context=tls) as response:
            return json.load(response)

    def change(self, deleted=(), **colours):
        for name in deleted:
            self.api("DELETE", f"{CONFIG_MAPS}/{name}")
        for name, colour in colours.items():
            metadata = {"name": name, "labels": {"mirrored": "yes"}}
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": colour}}
            self.api("PATCH", f"{CONFIG_MAPS}/{name}?fieldManager=test", body)

    def rows(self):
        query = "SELECT name, json_extract(json, '$.data.colour') FROM objects"
        with contextlib.closing(sqlite3.connect(self.dir / "mirror.db")) as db:
            try:
                return dict(db.execute(query))
            except sqlite3.OperationalError:
                return None

    def expect(self, **colours):
        eventually(f"the mirror holds {colours}", lambda: self.rows() == colours)

    def test_the_mirror_survives_restarts_of_both_sides(self):
        self.change(cart="red", blog="red", wiki="red")
        server, mirror = self.serve(), self.mirror()
        self.expect(cart="red", blog="red", wiki="red")

        stop(mirror, signal.SIGKILL)
        self.change(deleted=["blog"], cart="green")
        mirror = self.mirror()
        self.expect(cart="green", wiki="red")

        stop(server, signal.SIGTERM)
        self.change(docs="blue")
        server = self.serve()
        self.expect(cart="green", wiki="red", docs="blue")
        self.assertNotIn("starting over", self.log("mirror"))

        # No DELETED is ever sent for this one: the cursor expires with the crash.
        stop(server, signal.SIGKILL)
        self.change(deleted=["wiki"], cart="blue")
        self.serve()
        self.expect(cart="blue", docs="blue")
        self.assertIn("starting over", self.log("mirror"))

        stop(mirror, signal.SIGKILL)
        self.assertEqual(self.mirror("no-such-cache").wait(120), 1)
        self.assertIn("no-such-cache", self.log("mirror"))


def stop(process, how):
    process.send_signal(how)
    process.wait(120)


if __name__ == "__main__":
    unittest.main()
