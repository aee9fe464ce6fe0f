"""`tierguard demo`, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import wait_for
from webhook.data import EXAMPLES

CHECKOUT = Path(__file__).parents[2]


@contextmanager
def demo(folder, *flags, program=(sys.executable, "-m", "webhook")):
    """The running demo. However it ends, it must leave no file and no process."""
    (scratch := folder / "tmp").mkdir()
    with subprocess.Popen(
        [*program, "demo", *flags],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
    assert list(scratch.iterdir()) == []
    wait_for(lambda: processes_naming(scratch), [])


def processes_naming(folder):
    listing = subprocess.check_output(["ps", "-Aww", "-o", "args"], text=True, errors="replace")
    return [line for line in listing.splitlines() if f"{folder}/" in line]


def read_until(process, text):
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    return output


def assert_story(output):
    verdicts = re.findall(r"ml/train-\d+ +(admitted|refused)", output)
    assert verdicts == ["admitted"] * 6 + ["refused"] * 4 + ["admitted"], output
    assert 'exceeded quota: PriorityQuota "batch-share", tier "low"' in output
    assert re.search(r"ml/train-urgently +refused", output)
    assert output.count("class prod, priority 10000, scheduled on node-") == 4


def test_the_story_plays_and_the_printed_commands_work_until_ctrl_c(tmp_path):
    with demo(tmp_path, "--keep") as process:
        output = read_until(process, "Audit log: ")
        assert_story(output)
        commands = "\n".join(re.findall(r"^  (?:export|kubectl) .*", output, re.MULTILINE))
        assert "export KUBECONFIG=" in commands
        home = os.environ | {"HOME": str(tmp_path)}
        shell = subprocess.run(["sh", "-ec", commands], capture_output=True, text=True, env=home)
        assert "batch-share" in shell.stdout
        assert "exceeded quota" in shell.stderr
        assert processes_naming(tmp_path / "tmp")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_start_leaves_nothing_behind(tmp_path, number):
    with demo(tmp_path) as process:
        wait_for(lambda: list(tmp_path.glob("tmp/*/kube-apiserver.log")), timeout=200)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0]
        assert process.returncode == 130


def test_a_bad_version_is_named(tmp_path):
    with demo(tmp_path, "--kubernetes-version=new") as process:
        assert process.communicate()[0].startswith("Error: 'new' is not a Kubernetes version")
        assert process.returncode == 1


def test_the_examples_apply_with_no_warning_and_become_ready(cluster):
    classes = EXAMPLES / "priority-classes.yaml"
    for file in [classes, *sorted(set(EXAMPLES.glob("*.yaml")) - {classes})]:
        for obj in yaml.safe_load_all(file.read_bytes()):
            reply = cluster.api.apply(obj, dry_run=True)
            assert (file.name, reply.message, reply.warnings) == (file.name, "", [])
            cluster.given(obj)


@pytest.mark.soak
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    """Both install what is committed, so that nothing in the working tree can help them."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone := tmp_path / "clone"], check=True)
    # The pip that comes with Python 3.11 takes no git URL without a host.
    url = f"git+file://localhost{clone}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone], check=True)
        url = next(tmp_path.glob("*.whl")).as_uri()
    subprocess.run([*pip, "install", f"tierguard[demo] @ {url}"], check=True)
    clone.rename(tmp_path / "moved")
    with demo(tmp_path, program=[tmp_path / "venv/bin/tierguard"]) as process:
        assert_story(process.communicate()[0])
        assert process.returncode == 0
