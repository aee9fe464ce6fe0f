from webhook.model.requests import Finding, Verdict
from webhook.telemetry.metrics import Metrics


def test_only_the_counts_of_deleted_objects_are_forgotten():
    metrics = Metrics()
    sources = ("PriorityQuota/kept", "PriorityQuota/deleted", "ResourceQuota/any", "Tierguard")
    findings = [Finding(source, 1, "rule", "Warn", "") for source in sources]
    metrics.decided("pods", "allow", Verdict(findings))
    for queue in ("kept", "deleted"):
        metrics.queue_actions[queue, "admitted"] = metrics.queue_wait[queue] = 1
    metrics.forget_rules_but({"PriorityQuota/kept", "PodQueue/kept"})
    assert (metrics.queue_actions, metrics.queue_wait) == ({("kept", "admitted"): 1}, {"kept": 1})
    left = [source for source, _, _ in metrics.findings]
    assert left == ["PriorityQuota/kept", "ResourceQuota", "Tierguard"]
