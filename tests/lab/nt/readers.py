"""What two readers that we did not write, Volatility 3 and LibVMI, see in a memory file.

Each runs as a process of its own: Volatility for its licence, and LibVMI in case it crashes.
"""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lab.host import CACHE, LabError, run
from lab.nt.image import ROOT
from lab.nt.isf import Profile, plain_json


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str  # At most 14 characters.


@dataclass(frozen=True)
class Vad:
    pid: int
    start: int
    end: int  # Exclusive.
    protection: str
    private: bool
    file: str | None  # Without its volume.


@dataclass(frozen=True)
class Dll:
    pid: int
    base: int
    size: int
    path: str


class Volatility:
    def __init__(self, memory: Path, profile: Path) -> None:
        self._memory = memory
        # Volatility indexes every profile in the folder that it is given, so each has its own.
        identity = Profile(profile)
        name = f"{identity.guid}-{identity.age}"
        self._folder = CACHE / "volatility" / name
        symbols = self._folder / "symbols/windows" / identity.database
        symbols.mkdir(parents=True, exist_ok=True)
        if not (copy := symbols / f"{name}.json").exists():
            copy.write_bytes(plain_json(profile))

    def processes(self) -> list[Process]:
        rows = self._rows("windows.pslist")
        return [Process(row["PID"], row["PPID"], row["ImageFileName"]) for row in rows]

    def vads(self) -> list[Vad]:
        return [
            Vad(
                row["PID"],
                row["Start VPN"],
                row["End VPN"] + 1,
                row["Protection"],
                bool(row["PrivateMemory"]),
                row["File"],
            )
            for row in self._rows("windows.vadinfo")
        ]

    def dlls(self) -> list[Dll]:
        rows = self._rows("windows.dlllist")
        return [Dll(row["PID"], row["Base"], row["Size"], row["Path"]) for row in rows]

    def _rows(self, plugin: str) -> list[dict[str, Any]]:
        search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if not (vol := shutil.which("vol", path=search)):
            raise LabError("Volatility 3 is not installed; run `pip install volatility3`")
        output = run(
            *(vol, "--offline", "-q", "-r", "json", "--cache-path", self._folder),
            *("-s", self._folder / "symbols", "-f", self._memory, plugin),
        )
        return list(json.loads(output))


def libvmi_processes(memory: Path, profile: Path) -> list[Process]:
    """Initialise LibVMI for Windows, and walk its list of processes.

    It is told the System process's root, which a live guest's CR3 would give it. Its own search of
    a file for that process discards every name that it reads successfully.
    """
    with TemporaryDirectory() as name:
        plain, result = Path(name) / "profile.json", Path(name) / "result.json"
        plain.write_bytes(plain_json(profile))
        walk = Path(__file__).with_name("libvmi_walk.py")
        run(sys.executable, "-P", walk, memory, plain, str(ROOT), result)
        return [Process(*row) for row in json.loads(result.read_text())]
