"""Real senders ring a real Doorbell. `doorbell demo` provides the cluster, and the App `shop`."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook

SECRET = "whsec_cmlnaHQtc2VjcmV0"
WRONG_SECRET = "whsec_d3Jvbmctc2VjcmV0"
DEADLINE_SECONDS = 300

CONFIG = """
controllers:
  - name: apps
    primary: {apiVersion: example.com/v1, kind: App}
    annotate: {key: example.com/poked-at}
receivers:
  - {name: standard, sender: standard-webhooks, secretFile: secret, controller: apps,
     events: [app.built], objects: body.data.app}
  - {name: events, sender: cloudevents, secretFile: secret, controller: apps,
     events: [app.built], objects: event.data.app, when: "event.subject == 'größe 1'"}
  - {name: alerts, sender: bearer, secretFile: secret, controller: apps,
     events: [firing], objects: "body.alerts.map(alert, alert.labels.app)"}
"""

ALERTMANAGER_CONFIG = """
route: {receiver: doorbell, group_wait: 0s}
receivers:
  - name: doorbell
    webhook_configs:
      - url: DOORBELL/webhooks/alerts
        http_config: CREDENTIAL
"""


def eventually(what, find):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return found


def call(url, body=None, headers=None):
    request = urllib.request.Request(url, body, headers or {})
    try:
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=DEADLINE_SECONDS)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        text = answer.read()
        return answer.status, json.loads(text) if text.startswith(b"{") else text


@contextmanager
def running(command, log, announcement, **environment):
    """Runs a program, and gives the part of its output that `announcement` captures."""

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(announcement, log.read_text())

    with log.open("w") as output:
        environment = {**os.environ, "NO_COLOR": "1", "RUST_LOG": "info", "NO_PROXY": "127.0.0.1", **environment}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        yield eventually(f"{log.name} has {announcement}", announced)[1]
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def doorbell(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("doorbell"), os.environ["DOORBELL"]
    (folder / "secret").write_text(SECRET + "\n")
    (folder / "doorbell.yaml").write_text(CONFIG, encoding="utf-8")
    demo = [program, "demo", "--listen", "127.0.0.1:0"]
    serve = [program, "serve", "--listen", "127.0.0.1:0", "--config", folder / "doorbell.yaml"]
    with (
        running(demo, folder / "demo.log", r"--kubeconfig '(.+?)'") as kubeconfig,
        running(serve, folder / "serve.log", r'listening on (http://[\d.:]+)[\s"]', KUBECONFIG=kubeconfig) as url,
    ):
        eventually("Doorbell is ready", lambda: call(f"{url}/readyz")[0] == 200)
        yield url


@contextmanager
def reconciling_shop(doorbell):
    def poked_at():
        status, shop = call(f"{doorbell}/v1/caches/apps.example.com-metadata/objects/default/shop")
        assert status == 200, shop
        return shop["metadata"].get("annotations", {}).get("example.com/poked-at")

    before = poked_at()
    yield
    eventually("shop is annotated", lambda: poked_at() != before)


def test_the_standardwebhooks_package_triggers_a_reconcile(doorbell):
    def send(secret, at):
        body = json.dumps({"type": "app.built", "data": {"app": "shop", "note": "größe"}}, ensure_ascii=False)
        headers = {
            "content-type": "application/json",
            "webhook-id": "msg_1",
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": Webhook(secret).sign("msg_1", at, body),
        }
        return call(f"{doorbell}/webhooks/standard", body.encode(), headers)[0]

    now = datetime.now(UTC)
    assert send(WRONG_SECRET, now) == 401
    assert send(SECRET, now - timedelta(minutes=10)) == 401
    with reconciling_shop(doorbell):
        assert send(SECRET, now) == 202


@pytest.mark.parametrize("encode", [to_binary_event, to_structured_event])
def test_the_cloudevents_package_triggers_a_reconcile(doorbell, encode):
    attributes = {"type": "app.built", "source": "/ci", "subject": "größe 1", "datacontenttype": "application/json"}
    message = encode(CloudEvent({**attributes, "id": encode.__name__, "specversion": "1.0"}, {"app": "shop"}))

    def send(secret):
        headers = {**message.headers, "authorization": f"Bearer {secret}"}
        return call(f"{doorbell}/webhooks/events", message.body, headers)[0]

    assert send(WRONG_SECRET) == 401
    with reconciling_shop(doorbell):
        assert send(SECRET) == 202


@pytest.mark.parametrize(
    "credential", [{"authorization": {"credentials": SECRET}}, {"basic_auth": {"username": "am", "password": SECRET}}]
)
def test_alertmanager_triggers_a_reconcile(doorbell, tmp_path, credential):
    config = tmp_path / "alertmanager.yaml"
    config.write_text(ALERTMANAGER_CONFIG.replace("DOORBELL", doorbell).replace("CREDENTIAL", json.dumps(credential)))
    command = [
        os.environ["ALERTMANAGER"],
        f"--config.file={config}",
        f"--storage.path={tmp_path}",
        "--web.listen-address=127.0.0.1:0",
        "--cluster.listen-address=",
    ]
    alerts = json.dumps([{"labels": {"alertname": "Drift", "app": "shop"}}]).encode()
    with (
        running(command, tmp_path / "alertmanager.log", r"address=(127\.0\.0\.1:[1-9]\d*)\s") as address,
        reconciling_shop(doorbell),
    ):
        assert call(f"http://{address}/api/v2/alerts", alerts, {"content-type": "application/json"})[0] == 200
