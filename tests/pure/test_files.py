"""Files as people save them read as kubectl reads them, and what is wrong is named."""

import json
import random

import pytest
import yaml

from tests.builders import classes, pod, quota, tier
from tests.commands import as_yaml, checked, run, run_json
from webhook.commands.files import reader, yaml_text
from webhook.data import EXAMPLES

OBJECTS = [*classes(), quota("q", tier(up_to="batch", cpu=1))]
OBJECTS += [pod(name, "batch", cpu="500m") for name in ("a", "b", "c")]
TEXT = as_yaml(*OBJECTS)
LISTED = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: a
spec:
  containers:
    - name: app
      resources:
        requests:
          cpu: 1
"""
QUOTA = """\
apiVersion: tierguard.dev/v1alpha1
kind: PriorityQuota
metadata: {name: q}
spec:
  mode: Warn
  tiers:
    - name: low
      upTo: {value: 5}
      hard:
        requests.cpu: 1
"""
HELM = """\
---
# Source: chart/templates/empty.yaml
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: theirs}
spec: {template: 7}
---
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: example.com/v1
kind: AllowList
items: [a, b]
---
"""
FORMS = {
    "documents": TEXT,
    "empty documents": f"---\n# nothing\n---\n{TEXT}---\n\n...\n",
    "rules last": as_yaml(*OBJECTS[4:], *reversed(OBJECTS[:4])),
    "a List": as_yaml(LISTED),
    "a List in a List": json.dumps(LISTED | {"items": [LISTED]}),
    "JSON": json.dumps(LISTED, indent=4),
    "JSON with tabs": json.dumps(LISTED, indent="\t"),
    "JSON texts in a row": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "JSON documents": "\n---\n".join(map(json.dumps, OBJECTS)),
    "flow style": yaml.safe_dump(LISTED, default_flow_style=True),
    "helm's output": HELM + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "a BOM": "\ufeff" + TEXT,
    "JSON with a BOM": "\ufeff" + json.dumps(LISTED),
    "UTF-16": TEXT.encode("utf-16"),
    "numbers": TEXT.replace("500m", "0.5").replace("'1'", "1.0"),
    "nulls": TEXT.replace("metadata:\n", "metadata:\n  labels:\n  creationTimestamp: null\n"),
    "anchors": as_yaml(*OBJECTS[:4])
    + """---
apiVersion: v1
kind: List
items:
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: a}
    spec: &spec {priorityClassName: batch, containers: [{resources: {limits: {cpu: .5}}}]}
  - {<<: *pod, metadata: {name: b}}
  - {apiVersion: v1, kind: Pod, metadata: {name: c}, spec: *spec}
""",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_verdicts(form):
    results = run_json("check", "-", stdin=FORMS[form])["results"]
    verdicts = [(each["name"], each["decision"], each["usage"]) for each in results if each["pods"]]
    assert [(name, decision, usage["requests.cpu"]) for name, decision, usage in verdicts] == [
        ("a", "allow", "500m"),
        ("b", "allow", "500m"),
        ("c", "deny", "500m"),
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("y", True), ("N", False), ("Off", False), ("yEs", "yEs"), ("~", None), ("'y'", "y")],
        *[("1e3", 1000), ("08", 8), ("010", 8), ("0x10", 16), ("1_000", 1000), ("-.5", -0.5)],
        *[("12:30", "12:30"), ("2027-01-04", "2027-01-04"), ("!!str 1", "1"), ("=", "=")],
    ],
)
def test_a_plain_scalar_has_the_type_that_kubectl_gives_it(text, value):
    [(_, document)] = yaml_text.documents(f"key: {text}".encode())
    assert (document["key"], type(document["key"])) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (POD.replace("cpu: 1", "cpu: 1K"), 10, '"1K" is not a quantity'),
        (POD.replace("cpu: 1", "memory: 500mb"), 10, '"500mb" is not a quantity'),
        (POD.replace("cpu: 1", "cpu: -1"), 10, "is negative"),
        (POD.replace("cpu: 1", "cpus: 1"), 10, "not a container's resource"),
        (POD + "        limits: {cpu: 500m}\n", 10, "above the limit of 500m"),
        (POD + "          cpu: 2\n", 11, 'duplicate key "cpu", also on line 10'),
        (POD.replace("  name: a", "\tname: a"), 4, "a tab"),
        (POD.replace("name: a\n", "name: {{ .Values.name }}\n"), 4, "template"),
        (POD.replace("name: a\n", "name: A_b\n"), 4, "is not a name"),
        (POD.replace("name: a\n", "name: a\n  labels: {tenant: yes}\n"), 5, "put it in quotes"),
        (POD.replace("requests", "request"), 9, 'did you mean "requests"?'),
        (POD + "  priorityClassname: x\n", 11, 'did you mean "priorityClassName"?'),
        (POD + "  priorityClass: x\n", 11, 'did you mean "priorityClassName"?'),
        (POD + "      priorityClassName: x\n", 11, "belongs at another level"),
        (POD + "        memory: 1Gi\n", 11, "belongs at another level"),
        (POD + "  priority: high\n", 11, "expected a whole number"),
        (POD + "  preemptionPolicy: NonPreemptible\n", 11, "name a class"),
        (POD.replace("kind: Pod", "kind: pod"), 2, 'did you mean "Pod"?'),
        (POD.replace("kind: Pod", "kind: \uff30\uff4f\uff44"), 2, "has no kind"),
        (as_yaml(*classes()[:1]).replace("scheduling", "sheduling"), 1, "has scheduling.k8s.io/v1"),
        (POD.replace("kind: Pod", "kind:\xa0Pod"), 3, "no-break space"),
        (POD.replace("  name: a", "\xa0\xa0name: a"), 4, "no-break space"),
        ("```yaml\n" + POD, 1, "Markdown fence"),
        ("// ours\n" + POD, 2, "starts with #"),
        (POD.replace("kind: Pod\n", ""), 1, "kind: this field is required"),
        (POD.replace("v1", "apps/v1"), 1, "a Pod has v1"),
        (POD + "---\njust words\n", 12, "expected a Kubernetes object"),
        (POD + "  nodeName: *where\n", 11, "anchor"),
        (POD.encode() + b"  nodeName: caf\xe9\n", 11, "UTF-8"),
        (QUOTA.replace("upTo", "upto"), 8, 'did you mean "upTo"?'),
        (QUOTA.replace("tiers", "teirs"), 6, 'did you mean "tiers"?'),
        (QUOTA.replace("Warn", "warn"), 5, 'did you mean "Warn"?'),
        (QUOTA.replace("Quota", "Qouta"), 2, 'did you mean "PriorityQuota"?'),
        (QUOTA.replace("v1alpha1", "v1"), 1, "has tierguard.dev/v1alpha1"),
        (QUOTA.replace("value: 5", "value: 5, name: a"), 8, "exactly one of name and value"),
        (QUOTA.replace("value: 5", "value: 3000000000"), 8, "at most 2000000000"),
        (QUOTA.replace("cpu: 1", "cpu: 1K"), 10, '"1K" is not a quantity'),
        (QUOTA + "    - {name: low, hard: {pods: 1}}\n", 11, '"low" is used twice'),
        ('{"apiVersion": "v1",\n "kind": "Pod",\n "kind": "Pod"}', 3, 'duplicate key "kind"'),
        (json.dumps(pod("a", cpu="1K"), indent=1), 14, '"1K" is not a quantity'),
        ("a: " + "[" * 101 + "]" * 101, 1, "nested more than 100"),
        ("a: " + "[" * 100_000, 1, "nest"),
        ('{"a":' * 100_000, 1, "nested more than 100"),
    ],
    ids=lambda each: str(each)[-30:],
)
def test_what_is_wrong_gets_exit_2_with_file_line_and_cause(tmp_path, text, line, cause):
    file = tmp_path / "bad.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = run("check", file)
    [message] = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (2, "")
    assert message.startswith(f"error: {file}:{line}: ") and cause in message


def test_an_item_of_a_json_list_has_its_own_line():
    text = json.dumps(LISTED, indent=2)
    starts = [number for number, line in enumerate(text.splitlines(), 1) if line == "    {"]
    assert [each["line"] for each in run_json("check", "-", stdin=text)["results"]] == starts


def test_a_list_straight_from_the_api_server_gives_its_items_their_kind():
    item = {key: pod("a")[key] for key in ("metadata", "spec")}
    listed = {"apiVersion": "v1", "kind": "PodList", "items": [item]}
    for text in (json.dumps(listed), as_yaml(listed)):
        assert [each["kind"] for each in run_json("check", "-", stdin=text)["results"]] == ["Pod"]


def test_an_alias_bomb_is_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    result = run("check", "-", stdin="\n".join([POD + "a0: &a0 x", *levels]))
    assert result.exit_code == 2 and "aliases expand to more than" in result.stderr


def test_aliases_cannot_nest_past_the_limit():
    levels = [f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 200)]
    assert "nested more" in run("check", "-", stdin="\n".join(["a0: &a0 x", *levels])).stderr


def test_input_past_the_size_limits_is_refused(tmp_path, monkeypatch):
    with (sparse := tmp_path / "huge.json").open("wb") as file:
        file.truncate(reader.MAX_JSON + 1)
    assert "larger than the limit of 1024 MiB" in run("check", sparse).stderr
    monkeypatch.setattr(reader, "MAX_YAML", len(POD) - 1)
    assert "YAML is read up to" in run("check", "-", stdin=POD).stderr


def test_missing_and_empty_input_is_an_error(tmp_path):
    assert "No such file" in run("check", tmp_path / "none.yaml").stderr
    assert "no objects" in run("check", tmp_path).stderr
    assert run("check", "-", stdin="# nothing\n").exit_code == 2


def test_folders_inside_a_folder_are_read_on_request_and_otherwise_mentioned():
    shallow, deep = run("check", EXAMPLES), run("check", "-R", EXAMPLES)
    assert shallow.exit_code == 0 and "-R" in shallow.stderr
    assert deep.exit_code == 1 and "4-queue-jumper.yaml:2: refused" in deep.stdout


@pytest.mark.parametrize("output", ["text", "json"])
def test_control_characters_never_reach_the_terminal(tmp_path, output):
    evil = "x\x1b]0;title\x07\x9b\x7f\u202e\r\n"
    unknown = {"apiVersion": "a.b/v1", "kind": evil}
    generated = pod(class_name=evil) | {"metadata": {"generateName": evil}}
    for objects in ([unknown, generated], [pod(evil)], [quota("q", tier(cpu=1), **{evil: 1})]):
        (file := tmp_path / "\x1b[2J.yaml").write_text(as_yaml(*objects))
        shown = run("check", file, "-o", output).output
        assert "title" in shown and shown.replace("\n", "").isprintable()


def test_colour_is_only_for_a_terminal():
    assert "\x1b[31mrefused" in run("check", "-", stdin=TEXT, color=True).stdout
    assert "\x1b" not in run("check", "-", stdin=TEXT).stdout


def test_the_last_object_of_a_name_counts():
    [result] = checked(pod("a", "missing"), pod("a")).values()
    assert result["decision"] == "allow" and "replaces the one at" in result["warnings"][0]


def places(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


@pytest.mark.parametrize("seed", range(4))
def test_no_wrong_value_anywhere_gives_a_traceback(seed):
    chance = random.Random(seed)
    texts = [path.read_text() for path in sorted(EXAMPLES.rglob("*.yaml"))]
    examples = [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader)]
    odd = [None, [], {}, [None], {"a": None}, "", "x", "\ud800", -1, 1.5, 10**30, True, "1e999%"]
    codes = set()
    for _ in range(120):
        objects = json.loads(json.dumps(chance.sample(examples, 4)))
        container, key = chance.choice(list(places(objects)))
        container[key] = chance.choice(odd)
        text = chance.choice(["\n", "\n---\n"]).join(map(json.dumps, objects))
        codes.add(run("check", "-", stdin=text).exit_code)
    assert codes == {0, 1, 2}
