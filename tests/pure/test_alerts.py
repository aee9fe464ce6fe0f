"""The alerts and the dashboard, in promtool. conda-forge has none, so it must be on PATH."""

import json
import subprocess

import pytest
import yaml

from tests.rendering import kustomize
from webhook.commands.sandbox import programs

TIER = '{quota="q",tier="t",resource="pods",mode="Enforce"}'
SLOW, ALL = (f'review_duration_seconds_bucket{{le="{bound}"}}' for bound in ("1.0", "+Inf"))
READY, OTHER_READY = (f'ready{{job="tierguard",pod="{pod}"}}' for pod in "ab")
# Each series by its start and its step each minute. Time starts at 0.
HEALTHY = {
    READY: "1+0",
    OTHER_READY: "1+0",
    "leader": "1+0",
    SLOW: "0+100",
    'review_duration_seconds_bucket{le="10.0"}': "0+100",
    ALL: "0+100",
    'failed_reviews_total{cause="internal"}': "3+0",
    'watch_age_seconds{kind="Pod"}': "59+0",
    'ledger_writes_total{result="conflict"}': "0+9",
    "certificate_expiry_timestamp_seconds": f"{30 * 86400}+0",
    "certificate_stale": "0+0",
    "audit_dropped_total": "3+0",
    "refused_connections_total": "3+0",
    'rule_faults{source="PriorityQuota/q"}': "0+0",
    f"tier_peak{TIER}": "5+0",
    f"tier_hard{TIER}": "5+0",
}
TROUBLE = {
    "Down": {READY: "0+0", OTHER_READY: "0+0"},
    "OneReplica": {READY: "0+0"},
    "NoLeader": {"leader": "0+0"},
    "Slow": {SLOW: "0+90"},
    "FailedReviews": {'failed_reviews_total{cause="internal"}': "0+1"},
    "WatchStale": {'watch_age_seconds{kind="Pod"}': "0+60"},
    "LedgerFailing": {'ledger_writes_total{result="failed"}': "0+1"},
    "CertificateExpiring": {"certificate_expiry_timestamp_seconds": f"{13 * 86400}+0"},
    "CertificateStale": {"certificate_stale": "1+0"},
    "AuditLoss": {"audit_dropped_total": "0+1"},
    "CallerRefused": {"refused_connections_total": "0+1"},
    "RuleNotInForce": {'rule_faults{source="PriorityQuota/q"}': "1+0"},
    "TierOverLimit": {f"tier_hard{TIER}": "0+0"},
}


@pytest.fixture(scope="module")
def monitoring():
    return kustomize("monitoring")


def promtool(folder, *arguments, **files):
    program = programs.installed("promtool")
    assert program, "put promtool on PATH; it comes with Prometheus"
    for name, content in files.items():
        (folder / name).write_text(yaml.safe_dump(content))
    result = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_runbook_and_a_case_here(monitoring):
    (group,) = monitoring["PrometheusRule/tierguard"]["spec"]["groups"]
    explained = {rule["alert"] for rule in group["rules"] if rule["annotations"]["runbook"]}
    assert explained == {f"Tierguard{name}" for name in TROUBLE}


def test_the_monitor_finds_the_services_ops_port(monitoring):
    monitor, service = (
        monitoring["ServiceMonitor/tierguard"],
        kustomize("base")["Service/tierguard"],
    )
    assert monitor["metadata"]["namespace"] == service["metadata"]["namespace"]
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    ports = {port["name"]: port["port"] for port in service["spec"]["ports"]}
    assert [ports[endpoint["port"]] for endpoint in monitor["spec"]["endpoints"]] == [8080]


@pytest.mark.soak
@pytest.mark.parametrize("name", [None, *TROUBLE])
def test_each_trouble_fires_its_own_alert_and_no_other(monitoring, tmp_path, name):
    series = HEALTHY | TROUBLE.get(name, {})
    inputs = [{"series": f"tierguard_{key}", "values": f"{run}x45"} for key, run in series.items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "45m",
        "exp_samples": [{"labels": f'{{alertname="Tierguard{name}"}}', "value": 1}] if name else [],
    }
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    rules = monitoring["PrometheusRule/tierguard"]["spec"]
    promtool(tmp_path, "check", "rules", "rules", rules=rules)
    promtool(tmp_path, "test", "rules", "cases", cases={"rule_files": ["rules"], "tests": [case]})


@pytest.mark.soak
def test_the_dashboards_queries_are_valid(monitoring, tmp_path):
    text = monitoring["ConfigMap/tierguard-dashboard"]["data"]["tierguard.json"]
    panels = json.loads(text.replace("$__rate_interval", "5m").replace("$__range", "1h"))["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    promtool(tmp_path, "check", "rules", "rules", rules={"groups": [{"name": "a", "rules": rules}]})
