"""Child processes that cannot outlive this one, and ports for them."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from webhook.commands.sandbox.waiting import GaveUp, SandboxError, wait_until

LOOPBACK = "127.0.0.1"
REAPED_WITHIN = 10
# Leads a child's process group, and kills the group once its input closes. The kernel closes
# that pipe however we end, so this holds even when we are killed outright.
GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0")

# Below the ephemeral range, so that no outgoing connection takes the port of a server that is
# starting or restarting. No port is handed out twice.
_ports = iter(random.SystemRandom().sample(range(15_000, 32_000), 17_000))


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise SandboxError(f"no port is free on {LOOPBACK}")


class Process:
    """A program in a process group of its own, with its output appended to `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self.log = log
        self._guard = subprocess.Popen(
            GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                process_group=self._guard.pid,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def check(self) -> None:
        """Raises if the program has exited. The error ends with its log."""
        if not self.running:
            raise self._failure(f"{self.log.stem} exited with {self._child.returncode}")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for `condition`, for as long as the program runs. An error ends with its log."""

        def reached() -> object:
            self.check()
            return condition()

        try:
            wait_until(reached, what)
        except GaveUp as error:
            raise self._failure(str(error)) from None

    def terminate(self) -> None:
        """Sends SIGTERM to the main process, as a kubelet would, and does not wait."""
        self._child.terminate()

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM, kills what is left after `timeout`, and returns the exit code."""
        self.terminate()
        self.resume()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        self.kill()
        return self._child.returncode

    def kill(self) -> None:
        self._signal_group(signal.SIGKILL)
        # A Ctrl-C inside `poll` can leave its lock held, so that an unbounded wait never ends.
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(REAPED_WITHIN)
        if self._guard.returncode is None:
            self._guard.communicate()

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)
        self._guard.send_signal(signal.SIGCONT)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def _failure(self, what: str) -> SandboxError:
        lines = self.log.read_text(errors="replace").splitlines()[-20:]
        return SandboxError("\n  ".join([f"{what}. Its log ends:", *lines]))

    def _signal_group(self, number: int) -> None:
        # Until the guard is reaped, its id cannot pass to another process group.
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, number)
