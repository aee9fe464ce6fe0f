"""Runs commands as an operator would type them in a clone."""

import os
import subprocess
import sys
from pathlib import Path

from tests.rendering import ROOT
from webhook.commands.sandbox import programs


def shell(cluster, script):
    """Runs commands that must succeed with no warning."""
    tools = [
        programs.find("kubectl", version=cluster.plane.version),
        programs.find("helm"),
        Path(sys.executable),
    ]
    settings = {
        "PATH": os.pathsep.join([*(str(tool.parent) for tool in tools), os.environ["PATH"]]),
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": str(cluster.folder / "kubectl"),
    }
    result = subprocess.run(
        ["sh", "-ec", script], cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
