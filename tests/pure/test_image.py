"""The Dockerfile, as far as it can be checked without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.rendering import ROOT
from webhook.commands import manifests
from webhook.commands.cli import COMMANDS


def requirements(text):
    lines = (line for line in text.splitlines() if line and not line.startswith("#"))
    return {canonicalize_name(each.name): each.specifier for each in map(Requirement, lines)}


def test_the_pins_meet_every_dependency_and_hold_no_extra():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    pins = requirements((ROOT / "requirements.txt").read_text())
    for name, wanted in requirements(setup["options"]["install_requires"]).items():
        assert str(pins[name]).removeprefix("==") in wanted, name
    for extra in setup["options.extras_require"].values():
        assert not pins.keys() & requirements(extra).keys()


@pytest.mark.soak
def test_the_install_steps_and_the_entry_point_work_in_a_clean_venv(tmp_path):
    context, source, venv = tmp_path / "context", tmp_path / "source", tmp_path / "venv"
    context.mkdir()
    source.mkdir()
    kept = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    subprocess.run(["cp", "-RP", *kept, context], cwd=ROOT, check=True)
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = text.replace("/opt/tierguard", str(venv))
    path = f"{Path(sys.executable).resolve().parent}{os.pathsep}{os.defpath}"
    for step, rest in re.findall(r"^(COPY|RUN) (?!--from)(.+)", text, re.MULTILINE):
        script = f"cp -RP {context}/{rest}" if step == "COPY" else rest
        subprocess.run(script, shell=True, cwd=source, env=os.environ | {"PATH": path}, check=True)
    shutil.rmtree(source)

    def entry_point(*arguments):
        command = json.loads(re.search(r"^ENTRYPOINT (.+)", text, re.MULTILINE)[1])
        return subprocess.check_output([*command, *arguments], cwd=tmp_path, text=True)

    assert list(yaml.safe_load_all(entry_point("manifests"))) == manifests.objects()
    listing = entry_point("--help")  # This imports every command.
    assert all(f"  {name} " in listing for name in COMMANDS)
    installed = {found.name for found in venv.glob("lib/*/site-packages/*")}
    assert installed & {"webhook", "rattler", "pytest", "pip"} == {"webhook"}
