"""The metrics and the status page of a real replica."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests import builders as make
from tests.cluster.harness import wait_for
from tests.rendering import MANIFESTS, ROOT

MARKUP = "<img src=x>"


def exported(cluster):
    text = cluster.replica.ops.request("GET", "/metrics").text
    return list(text_string_to_metric_families(text))


def page(cluster):
    reply = cluster.replica.ops.request("GET", "/")
    assert reply.ok, reply
    return reply.text


def fill(cluster, name, tier_name="low", **spec):
    """Applies a quota with room for one pod in each case, and tries two."""
    tier = make.tier(tier_name, {"requests.memory": "1Gi"}, cpu=2)
    cluster.given(make.quota(name, tier, select=cluster.here, **spec))
    pods = [make.pod(f"confidential-{n}", cpu="1500m", memory="256Mi") for n in range(2)]
    return [cluster.api.create(pod).status for pod in pods]


def test_metrics_follow_decisions_and_usage(bare):
    counters = {
        "tierguard_decisions_total": {"resource": "pods", "decision": "deny"},
        "tierguard_review_duration_seconds_bucket": {"hook": "mutate", "le": "+Inf"},
        "tierguard_ledger_writes_total": {"result": "stored"},
        "tierguard_audit_written_total": {},
    }
    before = {name: bare.metric(name, **labels) for name, labels in counters.items()}
    assert fill(bare, "measured") == [201, 403]

    def tier(field, resource):
        return bare.metric(f"tierguard_tier_{field}", quota="measured", resource=resource)

    wait_for(lambda: tier("used", "requests.cpu"), 1.5)
    assert (tier("hard", "requests.cpu"), tier("reserved", "requests.cpu")) == (2, 0)
    assert (tier("peak", "requests.memory"), tier("hard", "requests.memory")) == (2**28, 2**30)
    refusals = {"source": "PriorityQuota/measured", "rule": "low", "mode": "Enforce"}
    assert bare.metric("tierguard_findings_total", **refusals) == 1
    for name, labels in counters.items():
        wait_for(lambda n=name, by=labels: bare.metric(n, **by) > before[n])
    assert 0 < bare.metric("tierguard_watch_age_seconds", kind="Pod") < 120
    wait_for(lambda: (bare.metric("tierguard_ready"), bare.metric("tierguard_leader")), (1, 1))


def test_no_label_takes_its_value_from_a_tenant(bare):
    bare.given(make.priority_class("batch", 100))
    bare.given(make.resource_quota("chosen", {"pods": 0}, ["batch"]))
    wait_for(lambda: not bare.api.create(make.pod("chosen", "batch"), dry_run=True))
    assert not bare.api.create(make.pod(None, "chosen"))
    review = {"request": {"uid": "a", "resource": {"resource": "pods"}, "subResource": "chosen"}}
    review["request"]["object"] = 0
    bare.replica.hooks.request("POST", "/validate", review).check()
    samples = [sample for family in exported(bare) for sample in family.samples]
    values = {value for sample in samples for value in sample.labels.values()}
    assert {"ResourceQuota", "PriorityClass", "other"} <= values
    assert not [value for value in values if "chosen" in value or bare.namespace in value]


def test_alerts_dashboard_and_docs_name_only_what_is_exported(bare):
    suffixes = {"counter": "_total", "histogram": "_bucket"}
    names = {family.name + suffixes.get(family.type, "") for family in exported(bare)}
    for file in ("alerts.yaml", "dashboard.json"):
        used = set(re.findall(r"tierguard_\w+", (MANIFESTS / "monitoring" / file).read_text()))
        assert used
        assert used <= names
    table = (ROOT / "docs/monitoring.md").read_text()
    cells = "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    listed = {f"tierguard_{name}" for name in re.findall(r"\w+", cells)}
    assert listed == {name.removesuffix("_bucket") for name in names if "tierguard_" in name}


def test_the_page_shows_tiers_as_text_and_names_no_pod(bare):
    assert fill(bare, "shown", MARKUP, mode="Warn") == [201, 201]
    bare.api.create(make.policy("early", select=bare.here, maxPriority=MARKUP)).check()
    wait_for(lambda: "3 of 2" in page(bare) and "PriorityPolicy/early" in page(bare))
    text = page(bare)
    assert "512Mi of 1Gi" in text
    assert re.findall(r'<meter [^>]*value="([\d.]+)"', text) == ["1.5", "0.5"]
    assert re.search(r"PriorityQuota/shown</td><td>&lt;img src=x&gt;<.*>Warn<.*>1</td>", text)
    assert not re.search(r"<img|<script|<link|https?:|confidential", text)
