"""Reviews that are broken or enormous get a clear answer, and gain their sender nothing."""

import json
import random

import pytest

from tests.builders import classes, pod, policy, quota, review, tier
from tests.cluster.harness import wait_for
from tests.cluster.verdicts import admitted, lacks_room, refusal

ROUTES = ["/mutate", "/validate"]
LIMIT = 40 * 2**20


@pytest.fixture
def guarded(bare):
    """Room for two pods, which must all still be there after the test."""
    bare.given(*classes(), policy(maxPriority="standard"), quota("q", tier(cpu=2)))
    yield bare
    assert "Traceback" not in "".join(bare.logs().values())
    assert admitted(bare.api.create(pod(cpu=1)) for _ in range(3)) == 2


def body(cluster, **fields):
    candidate = pod("sent", "batch", cpu=1, priority=100, preemptionPolicy="PreemptLowerPriority")
    return json.dumps(review(candidate, cluster.namespace, uid="known", **fields)).encode()


def nested(levels):
    return b'{"f:a":' * levels + b"{}" + b"}" * levels


def send(cluster, route, data):
    return cluster.replica.hooks.request("POST", route, data)


def assert_refused(reply):
    assert reply.status == 200, reply
    response = reply.body["response"]
    assert (response["uid"], response["allowed"]) == ("known", False)
    assert response["status"]["code"] >= 400
    assert response["status"]["message"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_body_with_no_uid_gets_a_400_that_says_why(guarded, route):
    bodies = [b"", b"hello", b"\xff\xfe\x00", b"null", b"[]", b"{}", b'{"request":null}']
    bodies += [b'{"request":{"uid":7}}', b"[" * 100_000, nested(100_000)]
    for data in bodies:
        reply = send(guarded, route, data)
        assert (data[:30], reply.status) == (data[:30], 400)
        assert reply.text


@pytest.mark.parametrize("route", ROUTES)
def test_a_create_that_cannot_be_read_is_refused(guarded, route):
    good = body(guarded)
    for old, new in [
        (b'"priority": 100', b'"priority": "high"'),
        (b'"containers": [', b'"containers": [7, '),
        (b'"object": {', b'"object": null, "other": {'),
        (b'"object": {', b'"object": [], "other": {'),
        (b'"batch"', b'"\xff"'),
    ]:
        assert old in good
        assert_refused(send(guarded, route, good.replace(old, new)))


@pytest.mark.parametrize("amount", ["1K", "NaN", "", "-1", "1e999999999", "9" * 100_000])
def test_a_bad_quantity_is_refused(guarded, amount):
    data = body(guarded).replace(b'"cpu": "1"', f'"cpu": "{amount}"'.encode())
    assert_refused(send(guarded, "/validate", data))


@pytest.mark.parametrize("route", ROUTES)
def test_a_review_cut_anywhere_is_never_allowed(guarded, route):
    whole = body(guarded)
    for length in range(len(whole)):
        reply = send(guarded, route, whole[:length])
        if reply.status != 400:
            assert_refused(reply)


def test_damaged_reviews_never_cause_an_internal_error(guarded):
    rng = random.Random(0)
    whole = json.loads(body(guarded, dryRun=True))

    def places(value):
        keys = range(len(value)) if isinstance(value, list) else value
        for key in keys if isinstance(value, list | dict) else ():
            if key not in ("request", "uid", "dryRun"):
                yield value, key
            yield from places(value[key])

    for _ in range(400):
        damaged = json.loads(json.dumps(whole))
        for parent, key in rng.sample(list(places(damaged)), rng.randint(1, 2)):
            parent[key] = rng.choice([None, "", "x\n", -1, 2**70, 0.5, True, [], [None], {}])
        reply = send(guarded, rng.choice(ROUTES), damaged)
        assert reply.status == 200, damaged
        assert reply.body["response"].get("status", {}).get("code") != 500, damaged


@pytest.mark.parametrize("route", ROUTES)
def test_a_review_past_the_limit_is_refused_with_the_limit(guarded, route):
    padded = body(guarded).replace(b'"image": "app"', b'"image": "' + b"x" * LIMIT + b'"')
    assert_refused(reply := send(guarded, route, padded))
    assert "40 MiB" in reply.text
    assert send(guarded, route, b" " * (LIMIT + 1)).status in (400, 413)


def test_an_eviction_that_cannot_be_read_is_allowed(guarded):
    reply = send(guarded, "/validate", body(guarded, subResource="eviction", object=7))
    assert reply.body["response"]["allowed"] is True


def test_other_paths_and_methods_are_not_reviews(guarded):
    assert send(guarded, "/other", body(guarded)).status == 404
    assert guarded.replica.hooks.request("GET", "/validate").status == 405


def padded(candidate):
    """The API server writes each `<` as six bytes."""
    candidate["spec"]["containers"][0]["args"] = ["<" * 1_400_000]
    return json.dumps(candidate).encode()


def deep(candidate):
    entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1"}
    candidate["metadata"]["managedFields"] = [entry | {"fieldsType": "FieldsV1", "fieldsV1": 0}]
    data = json.dumps(candidate).encode()
    return data.replace(b'"fieldsV1": 0', b'"fieldsV1": ' + nested(1200))


def post(api, data):
    return api.request("POST", api.path("Pod"), data)


@pytest.mark.parametrize("distort", [padded, deep])
def test_an_outsize_pod_gets_past_no_rule(guarded, distort):
    # The system class goes through the entries that fail open.
    for class_name, cpu in [("prod", 1), ("system-cluster-critical", 1), ("batch", 3)]:
        assert refusal(post(guarded.api, distort(pod(None, class_name, cpu=cpu))))


@pytest.mark.parametrize("distort", [padded, deep])
def test_a_stored_outsize_pod_is_counted_and_stops_no_watch_or_list(bare, distort):
    bare.given(quota("q", tier(cpu=3)))
    exempt = bare.api.within("kube-system")
    try:
        stored = post(exempt, distort(pod("outsize", cpu=2)))
        assert stored.status == 201
        assert len(stored.text) > 8_000_000 or stored.text.count('"f:a"') == 1200
        bare.given(pod(cpu=1))
        used = {"requests.cpu": "3"}
        wait_for(lambda: bare.api.get("PriorityQuota/q")["status"]["tiers"][0]["used"], used)
        assert lacks_room(bare.api.create(pod(cpu=1)))
        newcomer = bare.start_replica()
        response = newcomer.hooks.request(
            "POST", "/validate", review(pod(cpu=1, priority=0), bare.namespace)
        )
        assert newcomer.stop() == 0
        assert "0 of 3 is free" in response.text
    finally:
        exempt.delete("Pod/outsize")


def test_a_stored_time_that_python_cannot_hold_stops_no_watch(bare):
    bare.given(quota("q", tier(pods=5)))
    odd = bare.api.create(pod(nodeName="n1")).check()
    condition = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": "0000-01-01T00:00:00Z",
    }
    stored = bare.api.patch(odd, {"status": {"conditions": [condition]}}, "status").check()
    assert stored["status"]["conditions"][0]["lastTransitionTime"].startswith("0000-")
    bare.given(pod())
    wait_for(lambda: bare.api.get("PriorityQuota/q")["status"]["tiers"][0]["used"], {"pods": "2"})
    assert not any("has failed" in log for log in bare.logs().values())
