"""A class's name becomes a number and a policy, with the in-tree Priority plugin on and off."""

import pytest

from tests.builders import classes, pod, policy, priority_class
from tests.cluster.harness import wait_for
from tests.cluster.verdicts import refusal

LOWER = "PreemptLowerPriority"


@pytest.fixture(params=["cluster", "bare"])
def either(request, cluster, bare):
    chosen = {"cluster": cluster, "bare": bare}[request.param]
    chosen.given(*classes(), priority_class("patient", 50, preemptionPolicy="Never"))
    return chosen


def stored(reply):
    spec = reply.check()["spec"]
    return spec.get("priorityClassName"), spec.get("priority"), spec.get("preemptionPolicy")


@pytest.mark.parametrize(
    "expected",
    [
        ("batch", 100, LOWER),
        ("patient", 50, "Never"),
        ("system-node-critical", 2000001000, LOWER),
        (None, 0, LOWER),
    ],
)
def test_a_name_becomes_a_number_and_a_policy(either, expected):
    assert stored(either.api.create(pod(None, expected[0]))) == expected


def test_a_class_can_be_used_as_soon_as_it_exists(bare):
    for value in range(20):
        bare.api.create(priority_class(f"new-{value}", value)).check()
        assert stored(bare.api.create(pod(None, f"new-{value}")))[1] == value


def test_an_unknown_class_is_refused_by_name(either):
    reply = either.api.create(pod(None, "missing"))
    assert reply.status == 403
    assert "missing" in reply.message


@pytest.mark.parametrize("verb", ["create", "apply"])
@pytest.mark.parametrize("has_global_default", [False, True])
def test_a_pod_with_no_class_gets_all_of_the_namespaces_default(either, verb, has_global_default):
    if has_global_default:
        either.given(priority_class("usual", 7, globalDefault=True))
    either.given(policy(select=either.here, defaultClassName="patient"))
    assert stored(getattr(either.api, verb)(pod())) == ("patient", 50, "Never")


@pytest.mark.parametrize("verb", ["create", "apply"])
def test_a_named_class_is_left_alone_even_if_it_is_the_global_default(either, verb):
    either.given(
        priority_class("usual", 7, globalDefault=True),
        policy(select=either.here, defaultClassName="patient"),
    )
    write = getattr(either.api, verb)
    assert stored(write(pod(None, "standard"))) == ("standard", 1000, LOWER)
    assert stored(write(pod(None, "usual"))) == ("usual", 7, LOWER)


def test_other_namespaces_keep_the_global_default(either):
    either.given(
        priority_class("usual", 7, globalDefault=True),
        policy(select=either.here, defaultClassName="patient"),
    )
    other = either.api.within(either.new_namespace())
    wait_for(lambda: stored(other.create(pod(), dry_run=True)), ("usual", 7, LOWER))


def test_the_first_policy_by_name_gives_the_default(either):
    either.given(
        policy("b", select=either.here, defaultClassName="batch"),
        policy("a", select=either.here, defaultClassName="standard"),
        policy("c", select=either.here, defaultClassName="prod"),
    )
    assert stored(either.api.create(pod()))[0] == "standard"


@pytest.mark.parametrize("mode", ["Warn", "Audit"])
def test_outside_enforce_a_pod_is_judged_with_the_default_but_not_given_it(either, mode):
    rules = {"defaultClassName": "batch", "allowedClassNames": ["batch"]}
    either.given(policy(select=either.here, mode=mode, **rules))
    reply = either.api.create(pod())
    assert stored(reply) == (None, 0, LOWER)
    assert not any("allowed" in each for each in reply.warnings)


@pytest.mark.parametrize(
    "fields", [{"priority": 10000}, {"priority": 0}, {"preemptionPolicy": "Never"}]
)
def test_a_number_or_policy_that_is_not_the_classs_is_refused(either, fields):
    assert either.api.create(pod(None, "batch", **fields)).status == 403
    assert either.api.create(pod(None, "batch", priority=100, preemptionPolicy=LOWER))


def test_a_number_with_no_class_is_refused(bare):
    assert "priority" in refusal(bare.api.create(pod(priority=1000000)))


def test_a_second_call_changes_nothing(either):
    either.given(policy(select=either.here, defaultClassName="patient"))
    resolved = either.api.create(pod(), dry_run=True).check()
    response = either.review("/mutate", resolved).body["response"]
    assert (response["allowed"], response.get("patch")) == (True, None)
    assert either.review("/mutate", pod()).body["response"]["patch"]


def test_a_pod_that_the_mutating_hook_missed_is_refused_and_not_stored_unresolved(bare):
    bare.given(*classes(), policy(select=bare.here, defaultClassName="batch"))
    elsewhere = bare.api.within(bare.new_namespace())
    hook = "MutatingWebhookConfiguration/tierguard"
    broken = [{"op": "add", "path": "/webhooks/0/clientConfig/url", "value": bare.api.url}]
    bare.api.patch(hook, broken, type="json").check()
    try:
        wait_for(lambda: not elsewhere.create(pod(None, "prod"), dry_run=True))
        for reply in (elsewhere.create(pod(None, "prod")), bare.api.create(pod(priority=0))):
            assert "has not been given its class and priority" in refusal(reply)
    finally:
        bare.register(bare.replica.url)


def test_a_queues_labels_cannot_be_planted_before_there_is_a_queue(cluster):
    labels = {"tierguard.dev/flavor": "spot", "tierguard.dev/queue": "later", "app": "kept"}
    assert cluster.api.create(pod(labels=labels)).check()["metadata"]["labels"] == {"app": "kept"}
