"""Commands in dom0 through the system's ssh, for the one thing that XenAPI cannot do: it installs
only updates that the host's vendor, or a key already in dom0, has signed."""

import shlex
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from .errors import InstallError
from .xapi import Record

COMMAND_SECONDS = 900
SSH_ITSELF_FAILED = 255


class Ssh:
    """One shared connection to each host, so that ssh asks for any password once."""

    def __init__(self, config: Path | None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="vesper-")
        self._config = ["-F", str(config)] if config else []
        self._open: list[Record] = []

    def connect(self, host: Record) -> None:
        if host in self._open:
            return
        self._open.append(host)
        inventory = self._run(host, "cat /etc/xensource-inventory", None, may_ask=True)
        if f"INSTALLATION_UUID='{host['uuid']}'" not in inventory.splitlines():
            raise InstallError(
                f"ssh to {host['address']} reaches some other machine; check your ssh configuration"
            )

    def run(self, host: Record, command: str, stdin: Path | None = None) -> str:
        self.connect(host)
        return self._run(host, command, stdin, may_ask=False)

    def close(self) -> None:
        for host in self._open:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(
                    self._command(host, "-O", "exit"),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=10,
                )
        self._folder.cleanup()

    def _command(self, host: Record, *extra: str) -> list[str]:
        options = (
            "StrictHostKeyChecking=yes",
            "ConnectTimeout=20",
            "ServerAliveInterval=15",
            "ControlMaster=auto",
            "ControlPersist=1h",
            f"ControlPath={self._folder.name}/{self._open.index(host)}",
        )
        flags = [f"-o{option}" for option in options]
        return ["ssh", *self._config, *flags, *extra, "-T", "-l", "root", "--", host["address"]]

    def _run(self, host: Record, command: str, stdin: Path | None, may_ask: bool) -> str:
        extra = [] if may_ask else ["-oBatchMode=yes"]
        try:
            with ExitStack() as stack:
                done = subprocess.run(
                    [*self._command(host, *extra), command],
                    stdin=stack.enter_context(stdin.open("rb")) if stdin else subprocess.DEVNULL,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=COMMAND_SECONDS,
                    # Away from the terminal, Ctrl-C cannot stop rpm halfway.
                    start_new_session=not may_ask,
                )
        except subprocess.TimeoutExpired as error:
            raise InstallError(f"`{command}` did not finish on {host['address']}") from error
        except OSError as error:
            raise InstallError(f"cannot run ssh: {error}; OpenSSH's client is needed") from error
        complaint = " ".join(done.stderr.split())
        if done.returncode == SSH_ITSELF_FAILED:
            raise InstallError(
                f"ssh failed: {complaint}; make sure that `ssh root@{shlex.quote(host['address'])}`"
                " works, with the host's key checked and saved, or give --ssh-config"
            )
        if done.returncode:
            raise InstallError(f"`{command}` exited with {done.returncode}: {complaint}")
        return done.stdout
