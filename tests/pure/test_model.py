import itertools
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import container, pod, sidecar
from webhook.cluster.decoding import KEPT_DEPTH, flatten
from webhook.model.pods import Pod
from webhook.model.quantities import (
    LARGEST,
    format_amount,
    parse_duration,
    parse_percentage,
    parse_quantity,
    quote,
)
from webhook.model.selectors import Requirement, contradicts, selects
from webhook.model.shapes import shape_of
from webhook.model.usage import canonical_key

seeded = settings(max_examples=300, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        *[("1", 1000), ("500m", 500), (".5", 500), ("1.", 1000), ("+2", 2000), ("0", 0)],
        *[
            ("1n", 1),
            ("1001u", 2),
            ("1k", 10**6),
            ("1Ki", 1024_000),
            ("1.5Gi", 1536 * 2**20 * 1000),
        ],
        *[("1E", 10**21), ("1E3", 10**6), ("1e-3", 1), ("1Ei", 2**60 * 1000), ("0.1", 100)],
        *[("1e999999999", LARGEST), ("1e-999999999", 1), ("9" * 5000, LARGEST)],
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_quantity_is_read_exactly_and_rounded_up(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize(
    "text", ["", "1K", "500mb", "NaN", "1_000", "1 ", "1\n", "Gi", "1e", "\u0661"]
)
def test_what_kubernetes_refuses_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([1, 1000, 1024_000, 10**9, 2**30 * 1000]))
def test_an_amount_reads_back_as_it_was_written(count, unit):
    for key in ("cpu", "requests.memory"):
        assert parse_quantity(format_amount(key, count * unit)) == count * unit


@pytest.mark.parametrize("text", ["128M", "1536Mi", "1G", "2Ti", "1500", "1k"])
def test_bytes_keep_the_form_that_people_write(text):
    assert format_amount("requests.memory", parse_quantity(text)) == text


def test_durations_and_percentages():
    assert [parse_duration(each) for each in ("0", "90s", "1h30m", "1.5m")] == [0, 90, 5400, 90]
    assert parse_percentage("12.5%") * 8 == 1
    for parse, text in [(parse_duration, "10"), (parse_duration, "1d"), (parse_percentage, "-1%")]:
        with pytest.raises(ValueError, match="is not a"):
            parse(text)


def test_quoted_text_is_one_bounded_line():
    assert quote('a"\n\x1b[2J') == r'"a\"\n\x1b[2J"'
    assert len(quote("x" * 10**6)) < 300


@pytest.mark.parametrize(
    ("key", "canonical"),
    [
        *[("cpu", "requests.cpu"), ("limits.memory", "limits.memory"), ("pods", "pods")],
        *[
            ("hugepages-2Mi", "requests.hugepages-2Mi"),
            ("requests.a.com/gpu", "requests.a.com/gpu"),
        ],
        *[("a.com/gpu", None), ("limits.a.com/gpu", None), ("services", None), ("requests.", None)],
        *[("requests.storage", None), ("count/jobs.batch", None), ("requests.pods", None)],
    ],
)
def test_only_a_pods_keys_are_known(key, canonical):
    assert canonical_key(key) == canonical


def resizing(asked, given, reason=None):
    resources = {"requests": {"cpu": str(given)}}
    conditions = [{"type": "PodResizePending", "reason": reason}] if reason else []
    statuses = [{"name": "app", "resources": resources}]
    return pod(cpu=asked, status={"containerStatuses": statuses, "conditions": conditions})


INIT = container("init", cpu=5)
OVERHEAD = {"cpu": 1, "overhead": {"cpu": "1"}}


@pytest.mark.parametrize(
    ("subject", "cpu"),
    [
        (pod(**OVERHEAD, initContainers=[sidecar(cpu=1)]), 3),
        (pod(**OVERHEAD, initContainers=[sidecar(cpu=1), INIT]), 7),
        (pod(**OVERHEAD, initContainers=[INIT, sidecar(cpu=1)]), 6),
        (pod(**OVERHEAD, resources={"requests": {"cpu": "4"}}), 5),
        (resizing(asked=1, given=2), 2),
        (resizing(asked=3, given=2), 3),
        (resizing(asked=3, given=2, reason="Infeasible"), 3),
        (pod(cpu=1, status={"phase": "Succeeded"}), 0),
    ],
)
def test_a_pods_cpu(subject, cpu):
    assert shape_of(msgspec.convert(subject, Pod)).usage.get("requests.cpu", 0) == cpu * 1000


def test_resource_quota_leaves_an_infeasible_resize_out():
    shape = shape_of(msgspec.convert(resizing(asked=3, given=2, reason="Infeasible"), Pod))
    assert shape.feasible_usage["requests.cpu"] == 2000


requirements = st.builds(
    Requirement,
    st.sampled_from("ab"),
    st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
    st.lists(st.sampled_from("xy"), min_size=1, max_size=2).map(tuple),
)
selectors = st.lists(requirements, max_size=3).map(tuple)


@seeded
@given(st.lists(selectors, min_size=1, max_size=2).map(tuple), selectors.filter(bool))
def test_a_pod_is_outside_a_pool_only_if_no_node_of_the_pool_could_take_it(placement, pool):
    nodes = [
        {key: value for key, value in zip("ab", values, strict=True) if value}
        for values in itertools.product([None, "x", "y", "z"], repeat=2)
    ]
    in_pool = [node for node in nodes if selects(pool, node)]
    if any(selects(term, node) for node in in_pool for term in placement):
        assert not contradicts(placement, pool)
    elif all(each.key in {r.key for r in pool} for term in placement for each in term):
        assert contradicts(placement, pool)


text = st.text('a"\\{}[]', max_size=5)
documents = st.recursive(text, lambda of: st.lists(of) | st.dictionaries(text, of), max_leaves=8)


@seeded
@given(documents)
def test_flattening_empties_only_what_is_too_deep(document):
    inner = json.dumps(document)
    deep = '{"a":' * 2000 + inner + "}" * 2000
    kept, emptied, also_kept = json.loads(flatten(f"[{inner},{deep},{inner}]".encode()))
    assert kept == also_kept == document
    assert json.dumps(emptied).count("{") == KEPT_DEPTH - 1
