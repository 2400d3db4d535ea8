"""A shell inside the lab, reached through a raw disk that both sides read and write.

The request is in the disk's first half and the reply in its second. Each is a header block, then
two parts padded to whole blocks: script and input, or output and errors. The header is written
last. mailboxd.c is the other end.
"""

import io
import os
import shlex
import struct
import tarfile
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lab.host import LabError

BLOCK = 4096
REPLY = 252 << 20
HEADER = struct.Struct("<4Q")
PATIENCE = 300.0
PIECE = 64 << 20  # Of a large file. It waits this far into the disk, past any script.


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


class Machine(Protocol):
    def running(self) -> AbstractContextManager[None]: ...

    def watch(self, hang: str | None = None) -> None: ...


class Mailbox:
    def __init__(self, name: str, disk: Path, machine: Machine, start: int = 0) -> None:
        self._name = name
        self._disk = disk
        self._machine = machine
        self._start = start
        self._turn = threading.Lock()
        with disk.open("ab") as file:
            file.truncate(max(file.tell(), start + 2 * REPLY))

    def run(self, script: str, stdin: bytes = b"", timeout: float = PATIENCE) -> Result:
        code = os.fsencode(script)
        if 3 * BLOCK + len(code) + len(stdin) > REPLY:
            raise LabError(f"more than {REPLY >> 20} MiB cannot be sent to {self._name} at once")
        with self._turn, self._disk.open("r+b", buffering=0) as file, self._machine.running():
            deadline = time.monotonic() + timeout
            disk = file.fileno()
            ask, reply = self._start, self._start + REPLY
            request = HEADER.unpack(os.pread(disk, HEADER.size, ask))[0] + 1
            os.pwrite(disk, code, ask + BLOCK)
            os.pwrite(disk, stdin, ask + BLOCK + _padded(len(code)))
            os.pwrite(disk, HEADER.pack(request, 0, len(code), len(stdin)), ask)
            while True:
                sequence, status, out, err = HEADER.unpack(os.pread(disk, HEADER.size, reply))
                if sequence == request:
                    stdout = os.pread(disk, out, reply + BLOCK)
                    return Result(status, stdout, os.pread(disk, err, reply + BLOCK + _padded(out)))
                late = time.monotonic() > deadline
                self._machine.watch(
                    f"{self._name} hung for {timeout:.0f} s on: {script}" if late else None
                )
                time.sleep(0.005)

    def check(self, script: str, stdin: bytes = b"", timeout: float = PATIENCE) -> str:
        """Run a script that must succeed, and return its output."""
        result = self.run(f"set -e\n{script}", stdin, timeout)
        if result.status:
            said = (result.stdout + result.stderr).decode(errors="replace")
            raise LabError(f"{self._name} exited with {result.status} from: {script}\n{said}")
        return result.text

    def put(self, files: Mapping[str, Path | bytes]) -> None:
        """Create files, each at an absolute path, from a host file or from bytes."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for name, source in files.items():
                content = source.read_bytes() if isinstance(source, Path) else source
                member = tarfile.TarInfo(name.lstrip("/"))
                member.size = len(content)
                member.mode = source.stat().st_mode & 0o777 if isinstance(source, Path) else 0o644
                tar.addfile(member, io.BytesIO(content))
        self.check("tar -x -C /", archive.getvalue())

    def put_large(self, device: str, name: str, source: Path) -> None:
        """Create one file by DMA alone, since the emulated CPU copies under 1 MiB in a second.

        `device` is this disk, as the machine calls it.
        """
        target, status = shlex.quote(name), source.stat()
        self.put({name: b""})
        with source.open("rb") as file, self._disk.open("r+b", buffering=0) as disk:
            while piece := file.read(PIECE):
                os.pwrite(disk.fileno(), piece, self._start + PIECE)
                self.check(
                    f"dd if={device} skip={PIECE} count={_padded(len(piece))} of={target} bs=1M"
                    " iflag=direct,skip_bytes,count_bytes oflag=direct,append conv=notrunc"
                )
        self.check(
            f"truncate -s {status.st_size} {target}; chmod {status.st_mode & 0o777:o} {target}"
        )


def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK
