"""What the emulator sees from below Xen: where ticks go, and the real EPT. Needs `probe=True`."""

import bisect
import signal
import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from lab.bochs import SAMPLE_TICKS
from lab.host import BUILD, LabError, run
from lab.machine import Lab

HUGE = 2 << 20
SAMPLE = struct.Struct("<QQ")
IN_GUEST = 4
UPPER_HALF = 1 << 63
GATE_AREA = range(0xFFFFFE0000000000, 0xFFFFFE0000200000)  # Beside Linux's IDT.


def ept_sizes(lab: Lab) -> dict[int, bool]:
    """For each 2 MiB that the guest's view has met: whether one entry maps all of it."""
    dump = lab.folder / "ept"
    dump.unlink(missing_ok=True)
    lab.signal(signal.SIGUSR2)
    lab.guest.check("i=0; while [ $i -lt 300 ]; do i=$((i + 1)); done")
    if not dump.exists():
        raise LabError("the emulator did not see the guest in user mode")
    rows = [tuple(map(int, line.split())) for line in dump.read_text().splitlines()]
    return {
        start + offset: shift > 12
        for start, shift in rows
        for offset in range(0, max(1 << shift, HUGE), HUGE)
    }


class Symbols:
    def __init__(self, listing: str) -> None:
        rows = (line.split(maxsplit=2) for line in listing.splitlines())
        self._rows = sorted(
            (int(row[0], 16), row[2]) for row in rows if len(row) == 3 and row[1] in "tTwW"
        )

    @staticmethod
    def of(program: Path) -> "Symbols":
        return Symbols(run("nm", "--demangle", "--defined-only", program).decode())

    def at(self, address: int) -> str:
        name = self._rows[max(0, bisect.bisect(self._rows, (address + 1, "")) - 1)][1]
        return (
            name.replace("(anonymous namespace)::", "")
            .replace("vesper::", "")
            .partition("(")[0][:60]
        )


class Profiler:
    """Counts ticks by part and function, for a Linux guest and one worker of vesperd's."""

    def __init__(self, lab: Lab, worker: int | None) -> None:
        self._file = lab.folder / "samples"
        self._vesperd = Symbols.of(BUILD / "vmi-core/vesperd")
        maps = lab.dom0.check(f"cat /proc/{worker}/maps") if worker else ""
        self._files = [
            (
                range(*(int(end, 16) for end in words[0].split("-"))),
                int(words[2], 16),
                Path(words[5]).name,
            )
            for words in map(str.split, maps.splitlines())
            if "x" in words[1] and len(words) > 5
        ]

    def during(self, work: Callable[[], object]) -> Counter[tuple[str, str]]:
        start = self._file.stat().st_size
        work()
        with self._file.open("rb") as file:
            file.seek(start)
            samples = Counter(SAMPLE.iter_unpack(file.read()))
        ticks: Counter[tuple[str, str]] = Counter()
        for (address, state), count in samples.items():
            ticks[self._place(address, state)] += count * SAMPLE_TICKS
        return ticks

    def _place(self, address: int, state: int) -> tuple[str, str]:
        ring = state % 4
        if state & IN_GUEST:
            agent = ring == 0 and (address < UPPER_HALF or address in GATE_AREA)
            return "agent" if agent else "guest", ""
        if ring == 0 or address >= UPPER_HALF:
            return "dom0's kernel" if ring else "Xen", ""
        for extent, offset, name in self._files:
            if address in extent:
                own = name == "vesperd"
                return "vesperd", self._vesperd.at(address - extent.start + offset) if own else name
        return "dom0's programs", ""
