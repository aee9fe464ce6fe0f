"""The manifests as Helm and kustomize give them."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from webhook.commands.sandbox import programs

ROOT = Path(__file__).parents[1]
MANIFESTS = ROOT / "manifests"


def run(program, *arguments, stdin=None):
    """Runs a tool that must succeed, and returns its output."""
    command = [programs.find(program), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def by_name(objects):
    return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in objects if obj}


def helm(*flags, **values):
    arguments = ("template", "tierguard", MANIFESTS / "chart", "--namespace=default", "--values=-")
    return by_name(yaml.safe_load_all(run("helm", *arguments, *flags, stdin=json.dumps(values))))


def kustomize(folder):
    return by_name(yaml.safe_load_all(run("kustomize", "build", MANIFESTS / folder)))


def documented(page, heading):
    """The first block of code under a heading of a page in docs/."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]
    return re.search(r"```\w*\n(.*?)```", section, re.DOTALL)[1]
