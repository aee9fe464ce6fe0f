"""The install as an operator runs it. No test here makes the API server call the Service."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest
from kubernetes.aio.config import incluster_config

from tests import builders as make
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.terminal import shell
from tests.rendering import MANIFESTS, documented, helm
from webhook.cluster.client import Client
from webhook.commands.sandbox.registration import KINDS
from webhook.model.names import NAMESPACE


def stand_in(kind):
    """Takes the place of one of cert-manager's definitions."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    return make.with_spec(
        *("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.cert-manager.io"),
        group="cert-manager.io",
        scope="Namespaced",
        names={"kind": kind, "plural": plural},
        versions=[{"name": "v1", "served": True, "storage": True, "schema": schema}],
    )


@pytest.fixture
def empty():
    with Cluster(replicas=0, install=False) as cluster:
        cluster.given(stand_in("Issuer"), stand_in("Certificate"))
        for name, cpu in (("large", 64), ("small", 1)):
            labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
            cluster.given(make.node(name, cpu=cpu, labels=labels))
        yield cluster


def assert_two_replicas_run_apart(cluster):
    ours = cluster.api.within(NAMESPACE)
    nodes = ["large", "small"]
    wait_for(lambda: sorted(pod["spec"]["nodeName"] for pod in ours.list("Pod")), nodes)
    # Pod Security is in force there, so the lack of a warning about our own pods means something.
    assert "PodSecurity" in ours.create(make.deployment("lax"), dry_run=True).warnings[0]


def add_policy(cluster):
    cluster.unregister()
    return cluster.api.create(make.policy()).check()


def assert_only_users_objects_are_left(cluster, policy):
    assert [cluster.api.list(kind) for kind in KINDS] == [[], []]
    assert cluster.api.get("ClusterRole/tierguard") is None
    assert cluster.api.within(NAMESPACE).get("Deployment/tierguard") is None
    definition = cluster.api.get("CustomResourceDefinition/prioritypolicies.tierguard.dev")
    assert "deletionTimestamp" not in definition["metadata"]
    assert cluster.api.get(policy) == policy


def test_kustomize_installs_and_its_uninstall_keeps_users_objects(empty):
    shell(empty, documented("install.md", "With kustomize"))
    assert_two_replicas_run_apart(empty)
    policy = add_policy(empty)
    for folder in ("base", "optional/network-policy", "optional/system-classes"):
        shell(empty, f"kubectl apply --server-side --validate=strict -k {MANIFESTS / folder}")
    # The namespace takes the controller manager several seconds, which this need not wait for.
    shell(empty, documented("install.md", "Uninstall").splitlines()[-1] + " --wait=false")
    assert_only_users_objects_are_left(empty, policy)


def test_helm_installs_and_its_uninstall_keeps_users_objects(empty):
    shell(empty, documented("install.md", "With Helm"))
    assert_two_replicas_run_apart(empty)
    policy = add_policy(empty)
    settings = "--set networkPolicy.enabled=true,systemClasses.enabled=true,maxMode=Enforce"
    shell(empty, f"helm upgrade tierguard manifests/chart {settings}")
    strictly = "kubectl apply --server-side --force-conflicts --validate=strict --dry-run=server"
    shell(empty, f"helm template tierguard manifests/chart {settings} | {strictly} -f -")
    # No container runs here. test_outage.py runs the hook's command with the hook's rights.
    shell(empty, "helm uninstall tierguard --no-hooks")
    assert_only_users_objects_are_left(empty, policy)


def test_the_audit_installs_arguments_start_a_server_that_refuses_and_changes_nothing():
    deployment = helm(maxMode="Audit", trustedCallers=["10.0.0.0/8"])["Deployment/tierguard"]
    _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    local = ("--host=", "--port=", "--ops-port=", "--tls-cert=", "--tls-key=", "--audit-log=")
    flags = [each for each in arguments if not each.startswith(local)]
    with Cluster(flags=flags, scheduler=False, controller_manager=False) as cluster:
        cluster.given(*make.classes(), make.policy(defaultClassName="prod", maxPriority="batch"))
        cluster.given(make.quota("none", make.tier(pods=0)))
        stored = cluster.api.create(make.pod("let-in")).check()
        assert "priorityClassName" not in stored["spec"]
        findings = wait_for(lambda: cluster.audit(name="let-in")[-1]["findings"])
        assert {finding["mode"] for finding in findings} == {"Audit"}


def test_in_a_pod_the_mounted_token_is_used(bare, tmp_path, monkeypatch):
    (user,) = json.loads(bare.replica.kubeconfig.read_text())["users"]
    (tmp_path / "token").write_text(user["user"]["token"])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(bare.plane.ca_file))
    address = urlsplit(bare.plane.url)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", address.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(address.port))
    monkeypatch.delenv("KUBECONFIG", raising=False)

    async def who_am_i():
        async with await Client.connect() as client:
            path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            return json.loads(await client.call("POST", path, {}))["status"]["userInfo"]["username"]

    assert asyncio.run(who_am_i()) == f"system:serviceaccount:{NAMESPACE}:tierguard"
