"""A second webhook that keeps one write in flight, after Tierguard's own hook has passed it."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.builders import manifest
from tests.cluster.harness import wait_for
from webhook.commands.sandbox.processes import LOOPBACK


@contextmanager
def stalling(cluster, name, resource):
    """Holds the first update of that pod's `resource` until the block ends. Sets `caught` then."""
    state = SimpleNamespace(caught=threading.Event(), registered=False)
    let_go = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            if request["resource"]["resource"] != "pods":
                state.registered = True
            elif request["name"] == name and not state.caught.is_set():
                state.caught.set()
                let_go.wait(30)
            response = {"uid": request["uid"], "allowed": True}
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(review | {"response": response}).encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*cluster.plane.write_serving_pair("stall"))
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            _register(cluster, server.server_port, resource)
            probe = manifest("v1", "ConfigMap", "probe")
            wait_for(lambda: cluster.api.create(probe, dry_run=True) and state.registered)
            yield state
        finally:
            let_go.set()
            server.shutdown()


def _register(cluster, port, resource):
    core = {"apiGroups": [""], "apiVersions": ["v1"]}
    authority = base64.b64encode(cluster.plane.ca_file.read_bytes()).decode()
    hook = {
        "name": "stall.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
        "namespaceSelector": {"matchLabels": cluster.here},
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}", "caBundle": authority},
        "rules": [
            core | {"resources": [resource], "operations": ["UPDATE"]},
            core | {"resources": ["configmaps"], "operations": ["CREATE"]},
        ],
    }
    kind = "ValidatingWebhookConfiguration"
    cluster.given(manifest("admissionregistration.k8s.io/v1", kind, "stall", webhooks=[hook]))
