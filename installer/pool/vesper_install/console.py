"""All output. Names and messages from the pool are data, so nothing in them can act."""

import sys
from contextlib import suppress
from typing import TextIO


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "ascii"
    # A closed pipe or terminal must not cut an undo short.
    with suppress(OSError):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


def say(text: str) -> None:
    _write(sys.stdout, printable(text) + "\n")


def complain(text: str) -> None:
    _write(sys.stderr, f"vesper-install: {printable(text)}\n")


class Progress:
    """One line that is redrawn on a terminal; a line for each quarter in a log."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._shown = 0

    def update(self, done: int) -> None:
        live = sys.stdout.isatty()
        percent = 100 * done // self._total
        if percent >= min(100, self._shown + (1 if live else 25)):
            self._shown = percent
            # With the cursor back at the start, the next line overwrites this one.
            end = "\r" if live and percent < 100 else "\n"
            _write(sys.stdout, f"  {percent}% of {self._total / 2**20:.1f} MiB{end}")
