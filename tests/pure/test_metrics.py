from webhook.model.requests import Finding, Verdict
from webhook.telemetry.metrics import Metrics


def test_only_the_findings_of_deleted_objects_are_forgotten():
    metrics = Metrics()
    sources = ("PriorityQuota/kept", "PriorityQuota/deleted", "ResourceQuota/any", "Tierguard")
    findings = [Finding(source, 1, "rule", "Warn", "") for source in sources]
    metrics.decided("pods", "allow", Verdict(findings))
    metrics.forget_rules_but({"PriorityQuota/kept"})
    left = [source for source, _, _ in metrics.findings]
    assert left == ["PriorityQuota/kept", "ResourceQuota", "Tierguard"]
