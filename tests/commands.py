"""Runs a `tierguard` command in this process."""

import json

import yaml
from click.testing import CliRunner

from webhook.commands.cli import main


def run(*arguments, stdin=None, color=False):
    """A traceback fails the test."""
    arguments = list(map(str, arguments))
    return CliRunner().invoke(main, arguments, stdin, catch_exceptions=False, color=color)


def run_json(*arguments, stdin=None):
    result = run(*arguments, "-o", "json", stdin=stdin)
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout)


def as_yaml(*objects):
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)


def checked(*objects, flags=()):
    """What `check` says of each object, by name."""
    results = run_json("check", "-", *flags, stdin=as_yaml(*objects))["results"]
    return {each["name"]: each for each in results}


def said(result):
    """All the messages of one of `check`'s results."""
    return "\n".join([each["message"] for each in result["findings"]] + result["warnings"])
