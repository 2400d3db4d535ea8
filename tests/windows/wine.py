"""A private Wine installation, with no display."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 300


class Result(NamedTuple):
    status: int
    output: str
    debug: str


class Wine:
    def __init__(self, prefix: Path) -> None:
        self.drive = prefix / "drive_c"
        self.log = prefix / "debug.log"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(prefix),
            "WINEPREFIX": str(prefix),
            # Otherwise Wine offers to download .NET and a browser, and adds menu entries.
            "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=",
            "WINEDEBUG": "-all,+debugstr",
        }

    def run(self, *command: str | Path) -> Result:
        # Files, because Wine's services inherit these and would hold a pipe open.
        with tempfile.TemporaryFile() as output, self.log.open("ab") as log:
            start = log.tell()
            status = subprocess.call(
                # At random addresses, the kernel may fill a place that Wine needs for Windows.
                ["setarch", "--addr-no-randomize", "wine", *command],
                env=self.environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                timeout=TIMEOUT,
            )
            output.seek(0)
            debug = self.log.read_bytes()[start:].decode(errors="replace")
            return Result(status, output.read().decode(), debug)

    def server(self, option: str) -> None:
        subprocess.call(
            ["wineserver", option],
            env=self.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT,
        )


@contextmanager
def installed(parent: Path) -> Iterator[Wine]:
    with tempfile.TemporaryDirectory(prefix="wine-", dir=parent) as prefix:
        wine = Wine(Path(prefix))
        try:
            # It stays up between programs, but not for long if the tests are killed.
            wine.server("-p60")
            # Any program creates the prefix. wineboot would start a second service manager.
            booted = wine.run("cmd", "/c", "exit")
            if booted.status != 0:
                raise RuntimeError(f"Wine did not start: {booted.debug}")
            yield wine
        finally:
            wine.server("--kill")
            wine.server("--wait")
