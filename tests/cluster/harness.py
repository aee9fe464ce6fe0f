"""The sandbox as tests use it. docs/development.md has a tour."""

import inspect
import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import builders
from tests.cluster.balancer import Balancer
from tests.cluster.cleanup import Snapshot
from webhook.commands.sandbox import programs
from webhook.commands.sandbox.provision import provide, wait_for_condition
from webhook.commands.sandbox.sandbox import Sandbox
from webhook.commands.sandbox.waiting import GaveUp, wait_until

BARE = {
    "disabled_plugins": ("Priority", "ResourceQuota"),
    "scheduler": False,
    "controller_manager": False,
    "kubelet": False,
}
TIMEOUT = 30
# The names of the fixtures that have given a Cluster that tests share.
FIXTURES = set()

_serial = itertools.count(1)
_ANYTHING = object()


def wait_for(condition, equals=_ANYTHING, *, timeout=TIMEOUT):
    """Returns the first value of `condition()` that is true, or that `equals` the one given.

    A missing key or index, or a failed assertion, counts as "not yet".
    """
    __tracebackhide__ = True
    last = None

    def reached():
        nonlocal last
        try:
            last = condition()
        except (LookupError, AssertionError) as error:
            last = error
            return False
        return last if equals is _ANYTHING else last == equals

    try:
        wait_until(reached, "a condition", timeout)
    except GaveUp:
        wanted = "something true" if equals is _ANYTHING else repr(equals)
        source = (
            inspect.getsource(condition).strip() if inspect.isfunction(condition) else condition
        )
        raise AssertionError(f"{source}\nafter {timeout} s gave {last!r}, not {wanted}") from None
    return last


def concurrently(function, items, threads=50):
    """`function` of each item, in order, called from many threads."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def cluster_fixture(scope="module", **options):
    """A fixture that gives a `Cluster(**options)`: `trio = cluster_fixture(replicas=3)`."""

    @pytest.fixture(scope=scope)
    def fixture(request):
        with Cluster(**options) as cluster:
            if scope == "function":
                cluster.begin_test()
            else:
                FIXTURES.add(request.fixturename)
            yield cluster

    return fixture


class Cluster(Sandbox):
    """A sandbox with `replicas` registered, each run with `flags`.

    Several replicas, or any number with `balanced`, stand behind `balancer`. During a test,
    `api` works in a namespace of that test's own, `namespace`.
    """

    def __init__(self, *, replicas=1, flags=(), balanced=False, **options):
        super().__init__(**options)
        self._kubelet_runs = options.get("kubelet", True)
        self._offsets = {}
        self.balancer = None
        try:
            for replica in [self.start_replica(*flags, wait=False) for _ in range(replicas)]:
                replica.wait_ready()
            if balanced or replicas > 1:
                self.balancer = Balancer(*self.replicas)
                self._stack.callback(self.balancer.close)
            if replicas:
                self.register((self.balancer or self.replica).url)
        except BaseException:
            self.close()
            raise

    @property
    def replica(self):
        """The first replica that still runs."""
        return next(replica for replica in self.replicas if replica.running)

    @property
    def namespace(self):
        return self.api.namespace

    @property
    def here(self):
        """Labels that select only the test's namespace: `policy(select=cluster.here)`."""
        return {"kubernetes.io/metadata.name": self.namespace}

    def require_resizing(self):
        if tuple(map(int, self.plane.version.split("."))) < (1, 33):
            pytest.skip(f"Kubernetes {self.plane.version} cannot resize pods")

    def new_namespace(self, labels=None):
        """Makes one more namespace and returns its name."""
        name = f"test-{next(_serial)}"
        provide(self.api, builders.namespace(name, labels))
        return name

    def given(self, *objects):
        """Applies each object and waits until it is in effect. Returns the last, as stored."""
        for obj in objects:
            stored = provide(self.api, obj)
            if obj["kind"] == "ResourceQuota" and "kube-controller-manager" in self.plane.processes:
                stored = wait_for(lambda obj=obj: counted(self.api.get(obj)))
        return stored

    def apply_ready(self, obj):
        """Applies one of our objects, and returns it once it is Ready at its generation."""
        self.api.apply(obj).check()
        return wait_for_condition(self.api, obj, "Ready", TIMEOUT)

    def running(self, pod):
        """The stored pod, once it is bound and Running."""
        wait_for(lambda: self.api.get(pod)["status"]["phase"], "Running")
        return self.api.get(pod)

    def tenant(self, user="alice", groups=(), namespace=None):
        """A client for `user`, who may edit the test's namespace and nothing else."""
        api = self.api.within(namespace or self.namespace)
        # The role `edit` is these two, but only where a controller manager aggregates them.
        for role in ("system:aggregate-to-edit", "system:aggregate-to-view"):
            binding = builders.manifest(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                f"{user}:{role}",
                roleRef={"kind": "ClusterRole", "name": role},
                subjects=[{"kind": "User", "name": user}],
            )
            api.apply(binding).check()
        tenant = api.as_user(user, groups)
        wait_for(lambda: tenant.request("GET", api.path("Pod")))
        return tenant

    def kubectl(self, *arguments, stdin=None, check=True):
        """Runs kubectl in the test's namespace. `stdin` is text or an object."""
        command = [programs.find("kubectl", version=self.plane.version)]
        command += [f"--cache-dir={self.folder / 'kubectl'}", "--namespace", self.namespace]
        result = subprocess.run(
            [*command, *map(str, arguments)],
            input=json.dumps(stdin) if isinstance(stdin, dict) else stdin or "",
            env=os.environ | {"KUBECONFIG": str(self.kubeconfig)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def review(self, route, pod, **fields):
        """Sends a replica the review of a pod's creation directly, and returns its reply."""
        body = builders.review(pod, self.namespace, **fields)
        return self.replica.hooks.request("POST", route, body)

    def audit(self, **fields):
        """The decisions, or with `event` other records, with these fields, from this test."""
        return [
            record
            for replica in self.replicas
            for record in replica.audit_records(self._offsets.get(replica.audit_log, 0))
            if all(record.get(key) == value for key, value in ({"event": None} | fields).items())
        ]

    def metric(self, name, replica=None, /, **labels):
        """The sum of the samples with these labels, on one replica or all that run."""
        total = 0
        for each in [replica] if replica else [r for r in self.replicas if r.running]:
            reply = each.ops.request("GET", "/metrics")
            assert reply.ok, reply
            for family in text_string_to_metric_families(reply.text):
                samples = (sample for sample in family.samples if sample.name == name)
                total += sum(s.value for s in samples if labels.items() <= s.labels.items())
        return total

    def logs(self):
        """What each replica has logged during this test, by name."""
        return {
            replica.name: replica.log.read_bytes()[self._offsets.get(replica.log, 0) :].decode(
                errors="replace"
            )
            for replica in self.replicas
        }

    def begin_test(self):
        files = [file for replica in self.replicas for file in (replica.log, replica.audit_log)]
        self._offsets = {file: file.stat().st_size for file in files}
        self._snapshot = Snapshot(self.plane.api)
        self.api = self.plane.api.within(self.new_namespace())

    def end_test(self):
        self.api = self.plane.api
        if not self.plane.processes["kube-apiserver"].running:
            self.plane.start_api_server()
        for replica in self.replicas:
            replica.resume()
        self._snapshot.remove_additions()
        if self._kubelet_runs:
            self.kubelet.resume()
        else:
            self.kubelet.pause()


def counted(quota):
    """The ResourceQuota, if its controller has caught up. In-tree admission reads only status."""
    return quota["status"].get("hard") == quota["spec"]["hard"] and quota
