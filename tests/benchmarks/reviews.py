"""Reviews a second on one core, beside OPA."""

import statistics
from pathlib import Path

from tests import builders
from tests.benchmarks import inputs
from tests.benchmarks.load import flood, middle, on_core
from tests.cluster.harness import Cluster
from webhook.commands.sandbox import programs
from webhook.commands.sandbox.client import Client
from webhook.commands.sandbox.processes import LOOPBACK, Process, free_port

ROUNDS = 5
QUIET = {"replicas": 0, "scheduler": False, "controller_manager": False, "kubelet": False}


def start_opa(cluster):
    address = f"{LOOPBACK}:{free_port()}"
    certificate, key = cluster.plane.write_serving_pair("opa")
    command = [programs.find("opa"), "run", "--server", f"--addr={address}", "--log-level=error"]
    command += [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
    command += ["--skip-version-check", Path(__file__).with_name("opa.rego")]
    with on_core(0):
        opa = Process(command, cluster.folder / "opa.log")
    client = Client(f"https://{address}", cluster.plane.ca_file)
    opa.wait_until(lambda: client.answers("/health"), "OPA to be ready")
    return opa, client.url


def run(report, seed):
    with Cluster(**QUIET) as cluster:
        with on_core(0):
            replica = cluster.start_replica()
        namespaces = [cluster.new_namespace({"tenant": "true"}) for _ in range(10)]
        select = {"tenant": "true"}
        rules = inputs.policy("tenants", select), inputs.three_tiers("tiers", select)
        cluster.given(*builders.classes(), *rules)
        bodies = inputs.reviews(seed, namespaces)
        opa, opa_url = start_opa(cluster)
        urls = {
            "Tierguard": f"{replica.url}/validate?timeout=10s",
            "OPA": f"{opa_url}/?timeout=10s",
        }
        runs = {name: [] for name in urls}
        with on_core(-1):
            for _ in range(ROUNDS + 1):
                for name, url in urls.items():
                    runs[name].append(flood(url, bodies))
        opa.kill()
        assert cluster.metric("tierguard_audit_dropped_total") == 0
    ours, theirs = (middle(each[1:]) for each in runs.values())
    report.figure("Size of a review", statistics.mean(map(len, bodies)) / 1000, "kB")
    report.beside("Reviews a second", ours.per_second, "OPA", theirs.per_second, "", at_least=4)
    report.beside("p99 of those reviews", ours.p99_ms, "OPA", theirs.p99_ms, "ms", at_most=0.5)
