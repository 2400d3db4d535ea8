"""Reads the logs of vesper-apptimer.exe and of PassMark AppTimer."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from lab.host import LabError

HEADER = re.compile(r"(?P<program>.+) - (?P<count>[0-9]{1,9}) executions?")
# The format has no thousands separator, so a comma can only be the decimal one.
SECONDS = re.compile(r"[0-9]{1,9}[.,][0-9]+")
# Joining logs leaves a byte-order mark before each, and cmd's `copy` ends the result with Ctrl+Z.
PADDING = " \t\N{NO-BREAK SPACE}\ufeff\x1a"


@dataclass(frozen=True)
class Block:
    """One run of the timer: the program's path, and each launch's time in launch order."""

    program: str
    seconds: list[float]


def read_lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"{path}: cannot read it: {error.strerror}") from error
    # A log does not name its ANSI code page. Escapes keep such paths printable, and distinct.
    text = data.decode(json.detect_encoding(data), errors="backslashreplace")
    return [line.strip(PADDING) for line in re.split(r"\r*\n|\r", text)]


def read_log(path: Path) -> list[Block]:
    """The log's blocks in order. There is at least one, and each has at least one time."""
    found: list[tuple[int, int, Block]] = []
    for number, line in enumerate(read_lines(path), 1):
        where = f"{path}:{number}"
        if header := HEADER.fullmatch(line):
            found.append((number, int(header["count"]), Block(header["program"], [])))
        elif SECONDS.fullmatch(line):
            seconds = float(line.replace(",", "."))
            if not found:
                raise LabError(f"{where}: a time comes before any 'PATH - N executions' header")
            if seconds == 0:
                raise LabError(f"{where}: no launch takes {line} seconds; measure it again")
            found[-1][2].seconds.append(seconds)
        elif line:
            raise LabError(
                f"{where}: unknown line {line[:200]!r}; "
                "expected 'PATH - N executions', or seconds such as 0.1234"
            )
    if not found:
        raise LabError(f"{path}:1: the log is empty; no launch was timed")
    for number, count, block in found:
        if len(block.seconds) != count or count == 0:
            raise LabError(
                f"{path}:{number}: the header counts {count} executions, and the times under it "
                f"number {len(block.seconds)}; remove this block, or measure it again"
            )
    return [block for _, _, block in found]
