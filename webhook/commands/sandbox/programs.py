"""Finds the programs that the sandbox runs, and fetches the missing ones from conda-forge."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

import click

from webhook.commands.sandbox.waiting import SandboxError

DEFAULT_KUBERNETES_VERSION = "1.34"
VERSION_VARIABLE = "TIERGUARD_KUBERNETES_VERSION"
# Programs whose conda-forge package has another name.
PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "helm": "kubernetes-helm",
}


def find(program: str, package: str | None = None, version: str | None = None) -> Path:
    """`program` from KUBEBUILDER_ASSETS or PATH, or else from the conda-forge `package`.

    With a `version` such as 1.30 or 1.30.2, only a program that reports that version will do.
    """
    return installed(program, version) or _cached(
        program, package or PACKAGES.get(program, program), version
    )


def installed(program: str, version: str | None = None) -> Path | None:
    assets = os.environ.get("KUBEBUILDER_ASSETS", "")
    for folder in filter(None, [assets, *os.get_exec_path()]):
        found = shutil.which(program, path=folder)
        if found and (not version or f"{version_of(Path(found))}.".startswith(f"{version}.")):
            return Path(found).absolute()
    return None


def version_of(program: Path) -> str:
    """The version that `program` reports, such as 1.34.3; empty if it reports none."""
    question = ["version", "--client"] if program.name == "kubectl" else ["--version"]
    result = subprocess.run([program, *question], capture_output=True, text=True, timeout=60)
    found = re.search(r"\d+\.\d+\.\d+", result.stdout)
    return found[0] if found else ""


def kubernetes_version(asked: str | None = None) -> str:
    """The version asked for; with none, that of an installed API server, or else the default."""
    if asked := asked or os.environ.get(VERSION_VARIABLE):
        if not (match := re.fullmatch(r"v?(\d+\.\d+(\.\d+)?)", asked.strip())):
            raise SandboxError(f"{asked!r} is not a Kubernetes version such as 1.30 or 1.34.3")
        return match[1]
    server = installed("kube-apiserver")
    return (server and version_of(server).rpartition(".")[0]) or DEFAULT_KUBERNETES_VERSION


def _cached(program: str, package: str, version: str | None) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tierguard").absolute()
    prefix = cache / (f"{package}-{version}" if version else package)
    spec = f"{package} {version}.*" if version else package
    if not prefix.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not prefix.exists():
                # The prefix appears by a rename, so an interrupted fetch never looks finished.
                partial = cache / f"{prefix.name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                asyncio.run(_fetch(program, spec, partial, prefix))
                (partial / "prefix").rename(prefix)
                shutil.rmtree(partial)
    if not (path := prefix / "bin" / program).exists():
        raise SandboxError(f"{prefix}, fetched as {spec!r}, holds no program named {program}")
    return path


async def _fetch(program: str, spec: str, partial: Path, prefix: Path) -> None:
    advice = f"put {program} on PATH or in the folder that KUBEBUILDER_ASSETS names"
    try:
        import rattler
    except ImportError:
        raise SandboxError(
            f"{program} ({spec}) is not installed, and fetching it needs py-rattler: install "
            f"Tierguard with its `demo` extra, or {advice}"
        ) from None
    click.echo(f"Fetching {spec} from conda-forge into {prefix}", err=True)
    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
        megabytes = sum(record.size or 0 for record in records) / 1e6
        click.echo(f"  {megabytes:.0f} MB to download, this once", err=True)
        await rattler.install(
            records,
            partial / "prefix",
            cache_dir=partial / "packages",
            alternative_target_prefix=prefix,
            execute_link_scripts=False,
        )
    except Exception as error:  # rattler's errors have no other common base
        raise SandboxError(f"could not fetch {spec}: {str(error).strip()}\nOr {advice}.") from error
