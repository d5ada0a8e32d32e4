"""A composite hook: a Website gets a ConfigMap with its page, and a Deployment that serves it.

Usage: python3 website.py [PORT]
"""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def sync(site: Json, children: Json) -> Json:
    """All that the Website should have. A child that is left out is deleted."""
    name, html = site["metadata"]["name"], site["spec"]["html"]
    if not html.strip():
        raise ValueError("spec.html is blank")
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"index.html": html}}
    observed = children["Deployment.apps/v1"].get(name, {})
    return {
        "children": [page, deployment(name, html, site["spec"].get("replicas", 1))],
        "status": {"availableReplicas": observed.get("status", {}).get("availableReplicas", 0)},
    }


def deployment(name: str, html: str, replicas: int) -> Json:
    labels = {"example.com/website": name}
    # A new page makes a new Pod template, so the Deployment rolls.
    annotations = {"example.com/page": hashlib.sha256(html.encode()).hexdigest()}
    mount = {"name": "page", "mountPath": "/usr/share/nginx/html"}
    pod = {
        "containers": [{"name": "nginx", "image": "nginx:1.27", "volumeMounts": [mount]}],
        "volumes": [{"name": "page", "configMap": {"name": name}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = 200, json.dumps(sync(request["parent"], request["children"]))
        except (KeyError, TypeError, ValueError) as error:
            # This text reaches the receipt and `kubectl describe`. The children stay as they are.
            status, body = 422, f"{type(error).__name__}: {error}"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    # Doorbell makes up to 16 calls at once, and the default is 5.
    request_queue_size = 64


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 9000), Handler)
    print(f"listening on port {server.server_port}", flush=True)
    server.serve_forever()
