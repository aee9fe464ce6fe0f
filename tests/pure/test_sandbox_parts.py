"""The parts of the sandbox that need no control plane."""

import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.cluster.balancer import Balancer
from tests.cluster.harness import concurrently, wait_for
from webhook.commands.sandbox import programs
from webhook.commands.sandbox.processes import LOOPBACK, Process, free_port
from webhook.commands.sandbox.waiting import SandboxError

LISTEN = "import socket,sys,time; s=socket.create_server(('127.0.0.1',{})); time.sleep(120)"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def script(folder, name, output):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\necho {output}\n")
    (folder / name).chmod(0o755)
    return folder / name


@pytest.fixture
def fetches(tmp_path, monkeypatch):
    """A machine with nothing installed. Holds what was asked of conda-forge."""
    asked = []

    async def fetch(program, spec, partial, prefix):
        asked.append(spec)
        script(partial / "prefix" / "bin", program, "fetched")
        time.sleep(0.05)  # long enough for other threads to find the cache incomplete

    monkeypatch.setattr(programs, "_fetch", fetch)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(programs.VERSION_VARIABLE, raising=False)
    return asked


def test_assets_come_before_the_path_and_both_before_a_fetch(fetches, tmp_path):
    on_path = script(tmp_path / "path", "etcd", "3.5.0")
    assert programs.find("etcd") == on_path
    asset = script(tmp_path / "assets", "etcd", "3.5.0")
    assert (programs.find("etcd"), fetches) == (asset, [])


def test_an_installed_program_of_another_version_is_passed_over(fetches, tmp_path):
    installed = script(tmp_path / "path", "kube-apiserver", "Kubernetes v1.31.2")
    assert programs.kubernetes_version() == "1.31"
    assert programs.find("kube-apiserver", version="1.31") == installed
    assert programs.find("kube-apiserver", version="1.3") != installed
    assert fetches == ["kubernetes-server 1.3.*"]


def test_concurrent_callers_share_one_fetch(fetches):
    [found] = set(concurrently(programs.find, ["helm"] * 8))
    assert found.exists()
    assert fetches == ["kubernetes-helm"]


def test_an_interrupted_fetch_is_made_again(fetches, tmp_path):
    script(tmp_path / "cache/tierguard/opa.partial/prefix/bin", "opa", "half")
    assert "fetched" in programs.find("opa").read_text()


def test_the_version_is_the_option_then_the_variable_then_the_default(fetches, monkeypatch):
    assert programs.kubernetes_version() == programs.DEFAULT_KUBERNETES_VERSION
    monkeypatch.setenv(programs.VERSION_VARIABLE, "v1.30")
    assert programs.kubernetes_version() == "1.30"
    assert programs.kubernetes_version("1.32.1") == "1.32.1"
    with pytest.raises(SandboxError, match="'latest' is not a Kubernetes version"):
        programs.kubernetes_version("latest")


@pytest.mark.parametrize("paused", [False, True])
def test_a_child_does_not_outlive_a_parent_that_is_killed(tmp_path, paused):
    port = free_port()
    code = f"""
import pathlib, sys
from webhook.commands.sandbox.processes import Process
child = Process([sys.executable, "-c", {LISTEN.format(port)!r}], pathlib.Path("child.log"))
input()
{paused} and child.pause()
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as parent:
        wait_for(lambda: listens(port))
        parent.stdin.write(b"\n")
        parent.stdout.readline()
        parent.kill()
    wait_for(lambda: not listens(port))


def test_a_program_that_exits_ends_the_wait_with_its_log(tmp_path):
    process = Process([sys.executable, "-c", "exit('bad flag')"], tmp_path / "server.log")
    with pytest.raises(SandboxError, match=r"(?s)server exited with 1.*bad flag"):
        process.wait_until(lambda: False, "nothing")
    process.kill()


def test_the_balancer_takes_turns_and_skips_a_dead_backend():
    servers = [socket.create_server((LOOPBACK, 0)) for _ in range(2)]
    balancer = Balancer(*(SimpleNamespace(port=each.getsockname()[1]) for each in servers))

    def reaches(server):
        server.settimeout(30)
        with socket.create_connection((LOOPBACK, balancer.port), timeout=30) as caller:
            caller.sendall(b"?")
            with server.accept()[0] as callee:
                callee.sendall(callee.recv(1) + b"!")
                return caller.recv(2) == b"?!"

    assert all(map(reaches, servers * 2))
    servers[0].close()
    assert all(map(reaches, [servers[1]] * 3))
    balancer.close()
    servers[1].close()
