import subprocess
from base64 import b64decode
from importlib.metadata import version

import pytest
import yaml
from click.testing import CliRunner

from tests.rendering import by_name, helm, kustomize
from webhook.commands import manifests
from webhook.commands.certificates import make_authority
from webhook.model.names import EXEMPT_NAMESPACES

AUTHORITY = make_authority("test")
CONFIGURATIONS = [f"{kind}WebhookConfiguration/tierguard" for kind in ("Mutating", "Validating")]
STALE = "run manifests/render.sh"


def entries(install):
    return [entry for name in CONFIGURATIONS for entry in install[name]["webhooks"]]


def server(install):
    return install["Deployment/tierguard"]["spec"]["template"]["spec"]["containers"][0]


def printed(*arguments, stdin=None):
    return CliRunner().invoke(manifests.command, arguments, input=stdin)


def test_the_chart_the_base_and_the_command_give_the_same_objects():
    chart = helm("--no-hooks")
    assert kustomize("base") == chart, STALE
    assert by_name(yaml.safe_load_all(printed().stdout)) == chart
    assert server(chart)["image"] == f"tierguard:{version('tierguard')}"


def test_the_overlays_equal_the_charts_settings():
    assert kustomize("audit") == helm("--no-hooks", maxMode="Audit")
    folders = ("base", "optional/network-policy", "optional/system-classes")
    together = {name: obj for folder in folders for name, obj in kustomize(folder).items()}
    enabled = {"enabled": True}
    assert together == helm("--no-hooks", networkPolicy=enabled, systemClasses=enabled), STALE


def test_the_command_and_the_chart_leave_cert_manager_out_alike():
    chart = helm("--no-hooks", caBundle=AUTHORITY.certificate.decode())
    ours = by_name(manifests.objects(ca_pem=AUTHORITY.certificate))
    assert ours == chart
    assert "cert-manager.io" not in yaml.safe_dump(ours)


@pytest.mark.parametrize(
    "values", [{"maxMode": "Audit"}, {"maxMode": "Warn"}, {"failurePolicy": "Ignore"}]
)
def test_every_entry_fails_open_below_enforce_or_when_asked(values):
    assert {entry["failurePolicy"] for entry in entries(helm(**values))} == {"Ignore"}


@pytest.mark.parametrize(
    ("flags", "values", "exempt"),
    [
        ((), {}, set(EXEMPT_NAMESPACES)),
        (("--namespace=guard",), {"exemptNamespaces": ["123", "no"]}, {"123", "guard", "no"}),
    ],
)
def test_exempt_namespaces_reach_the_registration_and_the_server(flags, values, exempt):
    install = helm(*flags, **values)
    assert f"--exempt-namespaces={','.join(sorted(exempt))}" in server(install)["args"]
    for entry in entries(install):
        if not entry["name"].startswith(("classes.", "rules.")):
            assert set(entry["namespaceSelector"]["matchExpressions"][0]["values"]) == exempt


@pytest.mark.parametrize(
    "values",
    [
        {"maxMode": "audit"},
        {"failurePolicy": "Open"},
        {"exemptNamespaces": ["a,b"]},
        {"trustedCallers": ["everyone"]},
        {"caBundle": (AUTHORITY.certificate + AUTHORITY.key).decode()},
        {"replica": 3},
    ],
)
def test_a_bad_value_is_refused_by_name(values):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        helm(**values)
    assert next(iter(values)) in refusal.value.stderr


def test_no_role_reaches_secrets_or_has_a_wildcard():
    rules = [rule for obj in helm().values() for rule in obj.get("rules", ())]
    words = {word for rule in rules for listed in rule.values() for word in listed}
    assert "pods" in words
    assert not words & {"secrets", "*", "escalate", "bind", "impersonate"}


def test_a_url_gives_only_what_a_server_outside_needs_and_never_a_key():
    pem = AUTHORITY.key + AUTHORITY.certificate
    result = printed("--url=https://127.0.0.1:8443/", "--ca-file=-", stdin=pem)
    install = by_name(yaml.safe_load_all(result.stdout))
    assert {obj["kind"] for obj in install.values()} == {
        *("Namespace", "CustomResourceDefinition", "ServiceAccount"),
        *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
        *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    }
    clients = [entry["clientConfig"] for entry in entries(install)]
    urls = {f"https://127.0.0.1:8443/{path}" for path in ("mutate", "validate")}
    assert {client["url"] for client in clients} == urls
    assert {b64decode(client["caBundle"]) for client in clients} == {AUTHORITY.certificate}


@pytest.mark.parametrize(
    ("arguments", "pem", "cause"),
    [
        (["--url=https://localhost:1"], None, "--url needs --ca-file"),
        (["--ca-file=-"], AUTHORITY.key, "no readable certificate"),
        *(
            ([f"--url={url}", "--ca-file=-"], AUTHORITY.certificate, "must look like")
            for url in ("http://localhost", "localhost:1", "https://localhost:x", "https://[", "")
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_options_are_named(arguments, pem, cause):
    result = printed(*arguments, stdin=pem)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
